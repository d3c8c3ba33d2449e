//! The server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use ring::digest::{self, Algorithm};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const RSA_SIGNATURES: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01];
const ECDSA_SIGNATURES: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04];

#[derive(Clone)]
pub struct Tls {
    pub postgres: Arc<ServerConfig>,
    pub http: Arc<ServerConfig>,
    /// What SCRAM binds a login to. Some signature algorithms, such as Ed25519, define none.
    pub channel_binding: Option<Vec<u8>>,
}

impl Tls {
    /// Both files are PEM. The first has the server's certificate, and then any that sign it.
    pub fn load(certificates: &Path, key: &Path) -> Result<Self, String> {
        let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|error| format!("cannot read {}: {error}", certificates.display()))?;
        let first = chain.first().ok_or_else(|| format!("{} holds no PEM certificate", certificates.display()))?;
        let channel_binding = signature_hash(first).map(|hash| digest::digest(hash, first).as_ref().to_vec());
        // The parser's own errors may quote the key.
        let text = std::fs::read(key).map_err(|error| format!("cannot read {}: {error}", key.display()))?;
        let private = PrivateKeyDer::from_pem_slice(&text)
            .map_err(|_| format!("{} holds no PEM private key without a passphrase", key.display()))?;
        #[expect(deprecated, reason = "only because `ring` has no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(|error| format!("cannot use {} with {}: {error}", certificates.display(), key.display()))?;
        let speaking = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        };
        Ok(Self { postgres: speaking("postgresql"), http: speaking("http/1.1"), channel_binding })
    }
}

/// The hash of `tls-server-end-point` (RFC 5929): that of the certificate's signature, but at least SHA-256.
fn signature_hash(certificate: &[u8]) -> Option<&'static Algorithm> {
    let (fields, _) = element(certificate)?;
    let (_, after_subject) = element(fields)?;
    let (oid, _) = element(element(after_subject)?.0)?;
    match (oid.strip_prefix(RSA_SIGNATURES), oid.strip_prefix(ECDSA_SIGNATURES)) {
        (Some([4 | 5 | 11]), _) | (_, Some([1] | [3, 2])) => Some(&digest::SHA256),
        (Some([12]), _) | (_, Some([3, 3])) => Some(&digest::SHA384),
        (Some([13]), _) | (_, Some([3, 4])) => Some(&digest::SHA512),
        _ => None,
    }
}

/// The contents of the first DER element, and what follows it.
fn element(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_tag, first], rest) = bytes.split_first_chunk()?;
    if first < 0x80 {
        return rest.split_at_checked(first.into());
    }
    let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
    rest.split_at_checked(digits.iter().fold(0, |len, &digit| len << 8 | usize::from(digit)))
}
