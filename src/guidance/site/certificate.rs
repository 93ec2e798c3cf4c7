//! Makes the certificate with which one worker's documentation is served under a real site's address.

use crate::diagnostic::{ErrorContext, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

/// Each field is in the PEM format.
pub struct SiteCertificate {
    /// The certificate that the worker trusts. Its key signs only the one below, and is then thrown away.
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl SiteCertificate {
    pub fn for_host(host: &str) -> Result<Self> {
        Self::generate(host).doing(format!("make a certificate for {host}"))
    }

    fn generate(host: &str) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "labctl documentation authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority_key = KeyPair::generate()?;
        let authority_pem = authority.self_signed(&authority_key)?.pem();

        let mut site = CertificateParams::new([host.to_owned()])?;
        site.distinguished_name.push(DnType::CommonName, "labctl documentation");
        site.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python refuses a certificate without this, from version 3.13 on.
        site.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = site.signed_by(&key, &Issuer::new(authority, authority_key))?.pem();
        Ok(Self { authority: authority_pem, certificate, key: key.serialize_pem() })
    }
}
