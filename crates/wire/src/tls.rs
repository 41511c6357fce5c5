//! The server's certificate and key.

use std::sync::Arc;

use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::ServerConfig;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_certificate::X509Certificate;

pub struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    /// In PEM. SCRAM binds a login to it.
    pub(crate) certificate: Vec<u8>,
}

impl Tls {
    /// Both are in PEM. The error says what is wrong with them, and quotes neither.
    pub fn new(certificate: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain =
            CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let own = chain.first().ok_or("tls-certificate holds no certificate in PEM")?;
        if X509Certificate::from_der(own).is_ok_and(|own| !own.time_constraints_valid(None)) {
            return Err("the certificate in tls-certificate has expired, or is not valid yet".into());
        }
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "tls-key holds no unencrypted private key in PEM")?;
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but our other libraries bring it along"
        )]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        let mut config = config.map_err(|cause| {
            format!("tls-key is not the key of tls-certificate, or one is damaged: {cause}")
        })?;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self { acceptor: Arc::new(config).into(), certificate: certificate.into() })
    }
}
