//! The pool's key: one self-signed certificate that both ends present and trust alone.

use crate::problem::Problem;
use std::io;
use std::path::Path;
use std::sync::Arc;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig, crypto};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The name in the certificate. No host has it: trust comes from the key alone.
pub(crate) const SERVER_NAME: &str = "scavenge.invalid";

#[derive(Clone)]
pub struct Key {
    pem: Arc<[u8]>,
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) connector: TlsConnector,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.pem == other.pem
    }
}

impl Key {
    pub fn generate() -> io::Result<Self> {
        // Every worker shakes hands at once after a restart, and P-384, the default, takes
        // milliseconds.
        let make = || {
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            let certificate =
                rcgen::CertificateParams::new([SERVER_NAME.into()])?.self_signed(&key)?;
            Self::parse((certificate.pem() + &key.serialize_pem()).as_bytes())
        };
        make().map_err(io::Error::other)
    }

    /// The certificate and the private key, as PEM.
    pub(crate) fn pem(&self) -> &[u8] {
        &self.pem
    }

    pub(crate) fn read(file: &Path) -> Result<Self, Problem> {
        let problem = |cause: String| {
            Problem::pool(
                format!("cannot use the pool's key {}: {cause}", file.display()),
                "if you made the pool, `scavenge resume` makes a key again",
            )
        };
        let pem = crate::fresh::read(file).map_err(|error| problem(error.to_string()))?;
        // The parser's own error can quote the key.
        Self::parse(&pem).map_err(|_| problem("it is damaged".into()))
    }

    fn parse(pem: &[u8]) -> anyhow::Result<Self> {
        let certificate = CertificateDer::from_pem_slice(pem)?;
        let private = PrivateKeyDer::from_pem_slice(pem)?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        let roots = Arc::new(roots);
        #[allow(deprecated, reason = "ring builds with a C compiler alone; aws-lc needs more")]
        let mut ring = crypto::ring::default_provider();
        ring.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
        let ring = Arc::new(ring);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), ring.clone());
        let server = ServerConfig::builder_with_provider(ring.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(vec![certificate.clone()], private.clone_key())?;
        let client = ClientConfig::builder_with_provider(ring)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], private)?;
        let (acceptor, connector) = (Arc::new(server).into(), Arc::new(client).into());
        Ok(Self { pem: pem.into(), acceptor, connector })
    }
}
