//! The server's TLS certificate, which the admin gives, the server generates, or an authority issues.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use idlegrid_common::{Fingerprint, decode_text};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::data_folder::{ACME_CERTIFICATE, DataFolder, TLS_CERTIFICATE, TLS_KEY};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Apple's systems refuse a certificate that lasts more than 825 days.
const LIFE_DAYS: u32 = 820;
const RENEWED_WITH_DAYS_LEFT: i64 = 90;
/// The protocol that an ACME authority names when it checks the server's name.
const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// A certificate chain and its key, in PEM files that are read again when they change.
#[derive(Debug)]
pub struct Certificate {
    files: [PathBuf; 2],
    /// The loaded certificate, and the files' modification times when they were last read.
    current: Mutex<(Arc<CertifiedKey>, [Option<SystemTime>; 2])>,
    /// What an ACME authority is shown, while it checks the server's name.
    challenge: Mutex<Option<Arc<CertifiedKey>>>,
}

impl Certificate {
    /// Loads a certificate chain and its key from PEM files.
    pub fn given(chain: &Path, key: &Path) -> Result<Self> {
        let files = [chain.to_owned(), key.to_owned()];
        let times = modified(&files);
        Ok(Self { current: Mutex::new((read(&files)?, times)), files, challenge: Mutex::default() })
    }

    /// Loads the self-signed certificate in the data folder, and replaces it if it is missing, about to
    /// expire, or not for `host`. A replacement keeps the key, because agents recognise the server by it.
    pub fn generated(folder: &DataFolder, host: &str) -> Result<Self> {
        let [chain, key] = [TLS_CERTIFICATE, TLS_KEY].map(|name| folder.path.join(name));
        if let Ok(known) = Self::given(&chain, &key) {
            let (days_left, is_leaf) = known.days_left_and_is_leaf()?;
            if !is_leaf {
                tracing::warn!(
                    "tls.crt is replaced, because its key could sign for any site. Wherever the old one was put among \
                     a system's root certificates, take it out; the manual's page on encryption says how"
                );
            } else if days_left > RENEWED_WITH_DAYS_LEFT && known.covers(host) {
                return Ok(known);
            }
        }
        let pair = match folder.read(TLS_KEY)? {
            Some(pem) => KeyPair::from_pem(&pem).context(
                "tls.key is damaged; restore it, or delete it and have every host join again",
            )?,
            None => {
                let pair = generate_key()?;
                folder.write(TLS_KEY, pair.serialize_pem().trim_end())?;
                pair
            }
        };
        let local = ["localhost", "127.0.0.1", "::1"].into_iter().filter(|&name| name != host);
        let mut params =
            CertificateParams::new(local.chain([host]).map(String::from).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, "idlegrid server");
        // People add it to their root certificates, so it must not be able to sign others.
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // A browser refuses a second certificate with the serial number of one that it has seen.
        params.serial_number = Some((getrandom::u64()? >> 1).into());
        params.not_before =
            rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()? - DAY;
        params.not_after = params.not_before + LIFE_DAYS * DAY;
        folder.write(TLS_CERTIFICATE, params.self_signed(&pair)?.pem().trim_end())?;
        Self::given(&chain, &key)
    }

    /// Loads the certificate that an ACME authority has issued for `host`. Until there is one, the generated
    /// certificate stands in.
    pub fn issued(folder: &DataFolder, host: &str) -> Result<Self> {
        Self::generated(folder, host)?;
        let [chain, key] = [ACME_CERTIFICATE, TLS_KEY].map(|name| folder.path.join(name));
        if !Self::given(&chain, &key).is_ok_and(|known| known.covers(host)) {
            folder.write(ACME_CERTIFICATE, &folder.read(TLS_CERTIFICATE)?.unwrap_or_default())?;
        }
        Self::given(&chain, &key)
    }

    /// How long it is until two thirds of its life have passed. It is zero for one that no authority has issued.
    pub(super) fn time_until_renewal(&self) -> Result<Duration> {
        let latest = self.latest();
        let (_, own) = x509_parser::parse_x509_certificate(latest.end_entity_cert()?)?;
        let [start, end] =
            [own.validity().not_before, own.validity().not_after].map(|time| time.timestamp());
        let due = if own.issuer() == own.subject() { 0 } else { end - (end - start) / 3 };
        Ok(Duration::from_secs(due.max(0).cast_unsigned())
            .saturating_sub(SystemTime::UNIX_EPOCH.elapsed()?))
    }

    pub(super) fn set_challenge(&self, answer: Option<CertifiedKey>) {
        *self.challenge.lock().unwrap_or_else(PoisonError::into_inner) = answer.map(Arc::new);
    }

    /// The days until it expires, and whether it is marked as unable to sign other certificates.
    fn days_left_and_is_leaf(&self) -> Result<(i64, bool)> {
        let latest = self.latest();
        let (_, own) = x509_parser::parse_x509_certificate(latest.end_entity_cert()?)?;
        let days_left = own.validity().time_to_expiration().map_or(0, |time| time.whole_days());
        Ok((days_left, own.basic_constraints()?.is_some_and(|it| !it.value.ca)))
    }

    /// Whether it is valid for this DNS name or IP address.
    pub fn covers(&self, host: &str) -> bool {
        let covers = |own: ParsedCertificate| {
            ServerName::try_from(host).is_ok_and(|name| verify_server_name(&own, &name).is_ok())
        };
        self.inspect(covers).unwrap_or(false)
    }

    pub fn fingerprint(&self) -> Result<Fingerprint> {
        self.inspect(|own| Fingerprint::of_key(&own.subject_public_key_info()))
    }

    fn inspect<T>(&self, look: impl FnOnce(ParsedCertificate) -> T) -> Result<T> {
        Ok(look(self.latest().end_entity_cert()?.try_into()?))
    }

    /// The certificate, reloaded if its files have changed. While a renewal has replaced only one of them,
    /// the old pair stays in use.
    fn latest(&self) -> Arc<CertifiedKey> {
        let times = modified(&self.files);
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.1 != times {
            current.1 = times;
            match read(&self.files) {
                Ok(renewed) => current.0 = renewed,
                Err(error) => tracing::warn!("the certificate stays as it was: {error:#}"),
            }
        }
        Arc::clone(&current.0)
    }

    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor> {
        // Prefer the suite with SHA-256, which makes handshakes quicker: most CPUs have instructions for it.
        let mut provider = default_provider();
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != TLS13_AES_128_GCM_SHA256);
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?;
        let mut config = config.with_no_client_auth().with_cert_resolver(self);
        config.ignore_client_order = true;
        // A large fleet's agents connect for each call. A ticket spares both sides the signature, and takes no
        // memory here.
        config.ticketer = Ticketer::new()?;
        config.send_tls13_tickets = 1;
        config.alpn_protocols =
            [&b"http/1.1"[..], b"http/1.0", ACME_PROTOCOL].map(Vec::from).into();
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        if hello.alpn().is_some_and(|protocols| protocols.eq([ACME_PROTOCOL])) {
            return self.challenge.lock().unwrap_or_else(PoisonError::into_inner).clone();
        }
        Some(self.latest())
    }
}

/// A new key for a server. The library's default, P-384, would nearly double the cost of a handshake.
pub fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn modified(files: &[impl AsRef<Path>; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| fs::metadata(file).and_then(|metadata| metadata.modified()).ok())
}

fn read([chain_file, key_file]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>> {
    let text = |file: &Path| {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        anyhow::Ok(decode_text(&bytes).to_string())
    };
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(text(chain_file)?.as_bytes()).collect();
    let chain = chain.unwrap_or_default();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", chain_file.display());
    // Drop the parser's error, which could quote the key.
    let key = PrivateKeyDer::from_pem_slice(text(key_file)?.as_bytes()).ok();
    let key = key.with_context(|| {
        format!("{} holds no unencrypted private key in PEM", key_file.display())
    })?;
    let pair = CertifiedKey::from_der(chain, key, &default_provider());
    Ok(pair
        .with_context(|| {
            format!("{} is not the key of {}", key_file.display(), chain_file.display())
        })?
        .into())
}
