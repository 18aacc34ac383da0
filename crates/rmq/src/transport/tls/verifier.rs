//! Decides whether to trust the broker's certificate.
//!
//! webpki judges it, but follows the rules of the public web. Private brokers often have one of
//! three kinds that it refuses and OpenSSL accepts, so those are judged here. Each needs a CA file:
//! - one that is itself in that file, as a self-signed one is;
//! - one of version 1, signed directly by an authority in that file;
//! - one that names its host only in its common name.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
    },
    pki_types::{
        CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
        UnixTime,
    },
    server::ParsedCertificate,
};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Version};

#[derive(Debug, thiserror::Error)]
#[error("the host is only in the common name")]
pub(super) struct OnlyCommonName;

#[derive(Debug)]
pub(super) struct Verifier {
    roots: RootCertStore,
    /// Empty where the roots are the platform's.
    ca_file: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Without a CA file's certificates it reads the platform's, which blocks.
    pub fn new(
        ca_file: Option<Vec<CertificateDer<'static>>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &ca_file {
            // webpki would let any of them sign, so one broker's key could vouch for every name.
            Some(all) => {
                let is_server = |der| parse(der).is_ok_and(|it| !may_sign(&it));
                all.iter().filter(|der| !is_server(der)).cloned().collect()
            }
            None => rustls_native_certs::load_native_certs().certs,
        });
        Self { roots, ca_file: ca_file.unwrap_or_default(), algorithms }
    }

    pub fn trusts_nobody(&self) -> bool {
        self.roots.is_empty() && self.ca_file.is_empty()
    }

    /// Version 1 has no extensions, so its issuer's signature is all that there is to check.
    fn check_issuer_of_version_1(&self, certificate: &X509Certificate) -> Result<(), Error> {
        let issuers = self.ca_file.iter().filter_map(|der| parse(der).ok()).filter(|it| {
            let is_authority = it.is_ca() || is_version_1(it) && is_self_issued(it);
            is_authority && it.subject() == certificate.issuer()
        });
        let (signed, signature) = (&certificate.tbs_certificate, &certificate.signature_value);
        let mut failure = CertificateError::UnknownIssuer;
        for issuer in issuers {
            if is_signed_by(&issuer, self.algorithms.all, signed.as_ref(), signature.as_ref()) {
                return Ok(());
            }
            failure = CertificateError::BadSignature;
        }
        Err(failure.into())
    }

    /// An authority's name constraints bind only alternative names, so a common name would escape.
    fn may_use_common_name(&self, intermediates: &[CertificateDer]) -> bool {
        let is_unconstrained = |der| parse(der).is_ok_and(|it| it.name_constraints() == Ok(None));
        !self.ca_file.is_empty()
            && self.roots.roots.iter().all(|root| root.name_constraints.is_none())
            && intermediates.iter().all(is_unconstrained)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = parse(der)?;
        if self.ca_file.contains(der) {
            check_dates(&certificate, now)?;
            check_purpose(&certificate)?;
        } else if is_version_1(&certificate) {
            self.check_issuer_of_version_1(&certificate)?;
            check_dates(&certificate, now)?;
        } else if certificate.is_ca() && is_self_issued(&certificate) {
            // webpki would blame its CA flag, though the cure is to trust it.
            return Err(CertificateError::UnknownIssuer.into());
        } else {
            let (parsed, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                all,
            )?;
        }

        if has_alternative_name_like(&certificate, name) {
            verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
        } else {
            check_common_name(&certificate, name, self.may_use_common_name(intermediates))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        if !is_version_1(&certificate) {
            return verify_tls12_signature(message, der, signed, &self.algorithms);
        }
        let mut schemes = self.algorithms.mapping.iter().filter(|(it, _)| *it == signed.scheme);
        schemes
            .any(|(_, algorithms)| {
                is_signed_by(&certificate, algorithms, message, signed.signature())
            })
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.public_key().raw.to_vec().into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub(super) fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, CertificateError> {
    X509Certificate::from_der(der).map(|(_, it)| it).map_err(|_| CertificateError::BadEncoding)
}

fn is_version_1(certificate: &X509Certificate) -> bool {
    certificate.version() == X509Version::V1 && certificate.extensions().is_empty()
}

fn is_self_issued(certificate: &X509Certificate) -> bool {
    certificate.subject() == certificate.issuer()
}

/// An old root may not say whether it is an authority.
fn may_sign(certificate: &X509Certificate) -> bool {
    certificate.is_ca()
        || certificate.basic_constraints() == Ok(None) && is_self_issued(certificate)
}

fn is_signed_by(
    signer: &X509Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|it| key.verify_signature(*it, message, signature).is_ok())
    })
}

fn check_dates(certificate: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

fn check_purpose(certificate: &X509Certificate) -> Result<(), CertificateError> {
    match certificate.extended_key_usage() {
        Ok(usage) if usage.as_ref().is_none_or(|it| it.value.server_auth) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

/// A host's name needs an alternative name for DNS, and an address is content with any.
fn has_alternative_name_like(certificate: &X509Certificate, name: &ServerName) -> bool {
    let is_like = |it: &GeneralName| {
        matches!(name, ServerName::IpAddress(_)) || matches!(it, GeneralName::DNSName(_))
    };
    match certificate.subject_alternative_name() {
        Ok(names) => names.is_some_and(|names| names.value.general_names.iter().any(is_like)),
        Err(_) => true, // for webpki to judge
    }
}

/// As in OpenSSL, an address never matches, and a `*` stands for one label before at least two.
fn check_common_name(
    certificate: &X509Certificate,
    name: &ServerName,
    is_allowed: bool,
) -> Result<(), CertificateError> {
    let common_names: Vec<_> =
        certificate.subject().iter_common_name().filter_map(|it| it.as_str().ok()).collect();
    if let ServerName::DnsName(host) = name {
        let host = host.as_ref().trim_end_matches('.');
        let parent = host.split_once('.').map(|(_, it)| it).filter(|it| it.contains('.'));
        let is_host = |pattern: &&str| match pattern.strip_prefix("*.") {
            Some(domain) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(domain)),
            None => host.eq_ignore_ascii_case(pattern),
        };
        if common_names.iter().any(is_host) {
            let refusal = || CertificateError::Other(OtherError(Arc::new(OnlyCommonName)));
            return is_allowed.then_some(()).ok_or_else(refusal);
        }
    }
    let presented = common_names.iter().map(|it| format!("the common name {it:?}")).collect();
    Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented })
}
