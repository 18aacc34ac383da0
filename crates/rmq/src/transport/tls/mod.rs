//! From TLS settings to a connection's state.

mod explaining;
mod pem;
mod verifier;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, ClientConnection,
    crypto::CryptoProvider,
    pki_types::ServerName,
    sign::{CertifiedKey, SingleCertAndKey},
};

pub(super) use self::explaining::explain;
use self::{explaining::SUPPORTED_KEYS, verifier::Verifier};
use crate::Error;

/// TLS settings. The peer is always verified. Files are PEM, and are read at each connection, so
/// a renewed certificate needs no restart.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// Trusted instead of the platform's roots: authorities, or the broker's own certificate.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, with its chain.
    pub cert_file: Option<PathBuf>,
    /// Its unencrypted key, unless `cert_file` holds that too.
    pub key_file: Option<PathBuf>,
    /// The name that the broker's certificate must have, if not the host's.
    pub server_name: Option<String>,
}

impl Tls {
    /// It blocks, as it reads files.
    pub(crate) fn start(&self, host: &str) -> Result<ClientConnection, Error> {
        let name = self.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| Error::Tls(format!("{name:?} is not a valid server name")))?;
        #[allow(
            deprecated,
            reason = "ring has no event-quantum key exchange, but builds with cc alone"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let ca_file = self.ca_file.as_deref().map(pem::certificates).transpose()?;
        let verifier = Verifier::new(ca_file, provider.signature_verification_algorithms);
        if verifier.trusts_nobody() {
            let problem = "none of the platform's root certificates could be read: install them \
                           (often the package ca-certificates), or give a CA file";
            return Err(Error::Tls(problem.into()));
        }
        let failed = |error: rustls::Error| Error::Tls(error.to_string());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => {
                return Err(Error::Tls("a key file needs a certificate file".into()));
            }
            (Some(certificate), key) => {
                let identity =
                    identity(certificate, key.as_ref().unwrap_or(certificate), &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        ClientConnection::new(Arc::new(config), name).map_err(failed)
    }
}

/// The certificate is for the broker to judge. rustls's own loader would refuse one of version 1.
fn identity(
    cert_file: &Path,
    key_file: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let chain = pem::certificates(cert_file)?;
    let key =
        provider.key_provider.load_private_key(pem::private_key(key_file)?).map_err(|_| {
            Error::Tls(format!(
                "the key in {key_file:?} is damaged or of an unsupported kind: use {SUPPORTED_KEYS}"
            ))
        })?;
    if let (Ok(certificate), Some(public_key)) = (verifier::parse(&chain[0]), key.public_key())
        && certificate.public_key().raw != public_key.as_ref()
    {
        return Err(Error::Tls(format!(
            "the client certificate and key don't go together: {key_file:?} must hold the key of \
             the first certificate in {cert_file:?}"
        )));
    }
    Ok(CertifiedKey::new(chain, key))
}
