//! Signs releases of the agent, and checks their signatures.

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use idlegrid_common::Digest;
use idlegrid_common::build::Stamp;
use idlegrid_common::protocol::{Release, UpdateKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;

/// The private key with which an admin signs releases. No server ever has it.
pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// Makes a new one, and returns it in PEM.
    pub fn generate_pem() -> Result<String> {
        let key = BASE64_STANDARD.encode(Ed25519KeyPair::generate()?.to_pkcs8v1()?);
        Ok(format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n"))
    }

    /// Reads one from PEM.
    pub fn from_pem(pem: &str) -> Result<Self> {
        // The parsers' errors are dropped, since they could quote the key.
        let key = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok();
        let pair = key.and_then(|key| Ed25519KeyPair::from_pkcs8(key.secret_pkcs8_der()).ok());
        pair.map(Self).context("it holds no unencrypted Ed25519 key in PEM")
    }

    /// The key by which its signatures are checked.
    pub fn public(&self) -> Result<UpdateKey> {
        Ok(UpdateKey(self.0.public_key().as_ref().try_into()?))
    }

    /// Signs the program that has these contents.
    pub fn sign(&self, program: &[u8]) -> Result<Release> {
        let Stamp { release: version, platform } = Stamp::find(program)
            .context("it is not the program idlegrid-agent; if it is an archive, unpack it")?;
        let digest = Digest::of(program);
        let mut release = Release {
            version,
            platform,
            digest,
            bytes: program.len() as u64,
            signature: String::new(),
        };
        release.signature = BASE64_STANDARD.encode(self.0.sign(release.signed_text().as_bytes()));
        Ok(release)
    }
}

/// Fails unless the holder of `key` has signed this release.
pub fn verify(release: &Release, key: UpdateKey) -> Result<()> {
    ensure!(!release.signature.is_empty(), "it is not signed");
    let signature = BASE64_STANDARD.decode(&release.signature).unwrap_or_default();
    UnparsedPublicKey::new(&ED25519, key.0)
        .verify(release.signed_text().as_bytes(), &signature)
        .map_err(|_| anyhow!("it is not signed with the key {key}"))
}
