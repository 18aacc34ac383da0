//! Reads certificates and keys from files. It blocks.

use std::{fs::File, io::Read, path::Path};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::Error;

/// Far above any bundle of roots. It stops a wrong path, such as a device's, from filling memory.
const MAX_FILE: u64 = 16 << 20;

pub(super) fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(file)?.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::Tls(format!(
            "{file:?} holds no readable PEM certificate. It needs a whole block from -----BEGIN \
             CERTIFICATE-----, in ASCII or UTF-8; `openssl x509` and `openssl pkcs12` convert \
             other formats"
        ))
    })
}

pub(super) fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let text = read(file)?;
    // The parser's own error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        Error::Tls(if text.contains("ENCRYPTED") {
            format!("the key in {file:?} has a passphrase: remove it with `openssl pkey`")
        } else {
            format!(
                "{file:?} holds no unencrypted PEM private key. Give the key's file; `openssl \
                 pkey` and `openssl pkcs12` convert other formats"
            )
        })
    })
}

/// Text around the blocks may be in any encoding, and each of several joined files may have a BOM.
fn read(file: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE).read_to_end(&mut bytes))
        .map_err(|error| Error::Tls(format!("can't read {file:?} as a PEM file: {error}")))?;
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
    Ok(text.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
}
