use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use crate::sandbox::write;

/// PEM files. The server's certificate names `localhost` alone, so `127.0.0.1` is a wrong name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certificates {
    pub ca: PathBuf,
    /// For a test that issues a client certificate of its own.
    pub ca_key: PathBuf,
    pub server_cert: PathBuf,
    pub server_key: PathBuf,
    pub client_cert: PathBuf,
    pub client_key: PathBuf,
    /// An authority that the server doesn't know, and a client that it signed.
    pub wrong_ca: PathBuf,
    pub wrong_client_cert: PathBuf,
    pub wrong_client_key: PathBuf,
}

type Authority = CertifiedIssuer<'static, KeyPair>;

impl Certificates {
    pub(crate) fn make(folder: &Path) -> Result<Self, rcgen::Error> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

        let save = |name: &str, pem: String| {
            let path = folder.join(format!("{name}.pem"));
            write(&path, &pem);
            path
        };
        let issue = |file: &str, name: &str, purpose, issuer: &Authority| {
            let mut params = CertificateParams::new([name.to_owned()])?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.extended_key_usages = vec![purpose];
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            let cert = save(file, params.signed_by(&key, issuer)?.pem());
            Ok::<_, rcgen::Error>((cert, save(&format!("{file}-key"), key.serialize_pem())))
        };
        let (ca, wrong_ca) = (authority("rmq test CA")?, authority("rmq wrong CA")?);
        let (server_cert, server_key) = issue("server", "localhost", ServerAuth, &ca)?;
        let (client_cert, client_key) = issue("client", "guest", ClientAuth, &ca)?;
        let (wrong_client_cert, wrong_client_key) =
            issue("wrong-client", "guest", ClientAuth, &wrong_ca)?;
        Ok(Self {
            ca: save("ca", ca.pem()),
            ca_key: save("ca-key", ca.key().serialize_pem()),
            server_cert,
            server_key,
            client_cert,
            client_key,
            wrong_ca: save("wrong-ca", wrong_ca.pem()),
            wrong_client_cert,
            wrong_client_key,
        })
    }
}

fn authority(name: &str) -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}
