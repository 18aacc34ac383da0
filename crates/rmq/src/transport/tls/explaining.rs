//! Puts rustls's errors in a user's words, with the fix.

use rustls::{
    AlertDescription as Alert, CertificateError as Certificate, ClientConnection,
    Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible},
};

use super::verifier::OnlyCommonName;
use crate::Error;

pub(super) const SUPPORTED_KEYS: &str = "RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";

pub(crate) fn explain(error: rustls::Error, connection: &ClientConnection) -> Error {
    // Until the broker has shown its own certificate, it can't have judged ours.
    let broker_is_known = connection.peer_certificates().is_some();
    let advice = match &error {
        InvalidCertificate(problem) => return Error::Tls(explain_certificate(problem)),
        InvalidMessage(_) => ". The port doesn't speak TLS: use the TLS port (5671)".into(),
        AlertReceived(
            Alert::CertificateRequired
            | Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate
            | Alert::HandshakeFailure,
        ) if broker_is_known => ". Give a client certificate that the broker trusts".into(),
        AlertReceived(
            Alert::HandshakeFailure | Alert::InsufficientSecurity | Alert::ProtocolVersion,
        )
        | PeerIncompatible(_) => format!(
            ". The broker shares no way to encrypt with this client. It needs TLS 1.2 or 1.3, \
             ECDHE with AES-GCM or ChaCha20, and a certificate whose key is {SUPPORTED_KEYS}"
        ),
        _ => String::new(),
    };
    Error::Tls(format!("{error}{advice}"))
}

fn explain_certificate(problem: &Certificate) -> String {
    const GIVE_CA: &str = "Give the CA file of the authority that signed it, or the certificate \
                           itself if it is self-signed";
    const ISSUE_AGAIN: &str = "issue it again, and check the chain that the broker sends";
    let is =
        |cause| matches!(problem, Certificate::Other(it) if it.0.downcast_ref() == Some(&cause));
    let explanation = match problem {
        Certificate::UnknownIssuer => format!(
            "has an unknown issuer. {GIVE_CA}. If an intermediate authority signed it, add that \
             one to the file"
        ),
        Certificate::BadSignature => format!(
            "has a signature that can't be verified. {GIVE_CA}. If you have, issue it again with \
             SHA-256, and keys that are {SUPPORTED_KEYS}"
        ),
        Certificate::NotValidForNameContext { .. } => format!(
            "has another name ({problem}). Connect by a name in the certificate, set the server \
             name, or issue it again with this one in subjectAltName"
        ),
        Certificate::Expired | Certificate::ExpiredContext { .. } => {
            "has expired, or its issuer's has: renew it, or correct this machine's clock".into()
        }
        Certificate::NotValidYet | Certificate::NotValidYetContext { .. } => {
            "is not valid yet: check this machine's clock".into()
        }
        Certificate::InvalidPurpose | Certificate::InvalidPurposeContext { .. } => {
            "is not for a server: issue it again with extendedKeyUsage=serverAuth".into()
        }
        Certificate::UnsupportedSignatureAlgorithmContext { .. }
        | Certificate::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
            "is signed with an unsupported algorithm, such as SHA-1, P-521, or ECDSA with \
             SHA-512: issue it again with SHA-256, and keys that are {SUPPORTED_KEYS}"
        ),
        Certificate::Other(other) if other.0.is::<OnlyCommonName>() => {
            "names the host only in its common name. Issue it again with a subjectAltName, or give \
             the CA file of its authority, which must have no name constraints"
                .into()
        }
        _ if is(webpki::Error::CaUsedAsEndEntity) => {
            "is marked as an authority's: issue it again with basicConstraints=CA:FALSE, or add \
             it to the CA file"
                .into()
        }
        Certificate::Other(cause) => format!("was refused ({cause}): {ISSUE_AGAIN}"),
        _ => format!("was refused ({problem}): {ISSUE_AGAIN}"),
    };
    format!("the broker's certificate {explanation}")
}
