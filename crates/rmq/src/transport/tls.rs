use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};

use crate::Error;

/// TLS settings. The peer is always verified. Files are PEM, and are read at each connection, so
/// a renewed certificate needs no restart.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Tls {
    /// Trusted instead of the platform's roots.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, with its chain.
    pub cert_file: Option<PathBuf>,
    /// Its unencrypted key, unless `cert_file` holds that too.
    pub key_file: Option<PathBuf>,
    /// The name that the broker's certificate must have, if not the host's.
    pub server_name: Option<String>,
}

impl Tls {
    pub(crate) fn start(&self, host: &str) -> Result<ClientConnection, Error> {
        let name = self.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| Error::Tls(format!("{name:?} is not a valid server name")))?;
        #[allow(
            deprecated,
            reason = "ring has no event-quantum key exchange, but builds with cc alone"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(explain)?
            .with_root_certificates(self.roots()?);
        let config = match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => {
                return Err(Error::Tls("a key file needs a certificate file".into()));
            }
            (Some(certificate), key) => {
                let key = private_key(key.as_ref().unwrap_or(certificate))?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|error| {
                    Error::Tls(format!("the client certificate and key don't go together: {error}"))
                })?
            }
        };
        ClientConnection::new(Arc::new(config), name).map_err(explain)
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(roots)
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(file)?.as_bytes()).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| Error::Tls(format!("{file:?} holds no readable PEM certificate")))
}

// The parser's own error may quote a line of the key.
fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(read(file)?.as_bytes())
        .map_err(|_| Error::Tls(format!("{file:?} holds no unencrypted PEM private key")))
}

fn read(file: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(file)
        .map_err(|error| Error::Tls(format!("can't read {file:?} as a PEM file: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn explain(error: rustls::Error) -> Error {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let advice = match &error {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            ". Give the CA file of the authority that signed the broker's certificate"
        }
        InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => {
            ". Connect by a name in the certificate, or set the server name"
        }
        InvalidMessage(_) => ". The port doesn't speak TLS: use the TLS port (5671)",
        AlertReceived(
            AlertDescription::CertificateRequired
            | AlertDescription::UnknownCA
            | AlertDescription::BadCertificate
            | AlertDescription::HandshakeFailure,
        ) => ". Give a client certificate that the broker trusts",
        _ => "",
    };
    Error::Tls(format!("{error}{advice}"))
}
