//! The server's certificate and key.

use std::sync::Arc;
use std::time::SystemTime;

use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::ServerConfig;
use pgwire::tokio::tokio_rustls::rustls::crypto::aws_lc_rs;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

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
        let is_current = |own: Certificate| {
            let validity = own.tbs_certificate().validity();
            (validity.not_before.to_system_time()..=validity.not_after.to_system_time())
                .contains(&SystemTime::now())
        };
        if Certificate::from_der(own).is_ok_and(|own| !is_current(own)) {
            return Err("the certificate in tls-certificate has expired, or is not valid yet".into());
        }
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "tls-key holds no unencrypted private key in PEM")?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|cause| {
            format!("tls-key is not the key of tls-certificate, or one is damaged: {cause}")
        })?;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self { acceptor: Arc::new(config).into(), certificate: certificate.into() })
    }
}
