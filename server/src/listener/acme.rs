//! Gets the server's certificate from an authority that speaks ACME, such as Let's Encrypt, and renews it.
//!
//! The authority checks the name by TLS-ALPN-01, through the server's own port. The certificate is for the key of the
//! generated one, so agents that have pinned that key go on working.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, HttpClient,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_rustls::rustls::crypto::aws_lc_rs::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::sign::CertifiedKey;

use super::tls::Certificate;
use crate::data_folder::{self, ACME_ACCOUNT, ACME_CERTIFICATE, TLS_KEY};

/// The longest time between two looks at the certificate's age. The machine may sleep meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The wait after a failure doubles from this, so that Let's Encrypt's limit of five in an hour is kept to.
const FIRST_RETRY: Duration = Duration::from_secs(240);
const CALL_TIME: Duration = Duration::from_secs(30);
const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));

/// A certificate authority, and whom it may write to.
#[derive(Clone, Debug, PartialEq)]
pub struct Authority {
    /// The URL of its ACME directory.
    pub directory: String,
    /// An email address for its notices.
    pub contact: Option<String>,
}

/// The server's account with an authority.
#[derive(Serialize, Deserialize)]
struct StoredAccount {
    directory: String,
    credentials: instant_acme::AccountCredentials,
}

pub struct Renewer {
    pub authority: Authority,
    /// The server's DNS name.
    pub name: String,
    /// The data folder.
    pub folder: PathBuf,
    pub certificate: Arc<Certificate>,
}

impl Renewer {
    pub async fn run(self) {
        let mut retry = FIRST_RETRY;
        loop {
            let wait = self.certificate.time_until_renewal().unwrap_or_default();
            if !wait.is_zero() {
                sleep(wait.min(LONGEST_WAIT)).await;
                continue;
            }
            let renewed = self.renew().await;
            self.certificate.set_challenge(None);
            match renewed {
                Ok(()) => {
                    tracing::info!(
                        "{} has issued a certificate for {}",
                        self.authority.directory,
                        self.name
                    );
                    retry = FIRST_RETRY;
                }
                Err(error) => {
                    let minutes = retry.as_secs() / 60;
                    tracing::warn!(
                        "cannot get a certificate for {}, and will try again in {minutes} min: {error:#}",
                        self.name
                    );
                    sleep(retry).await;
                    retry = LONGEST_WAIT.min(2 * retry);
                }
            }
        }
    }

    async fn renew(&self) -> Result<()> {
        let identifiers = [Identifier::Dns(self.name.clone())];
        let mut order = self.account().await?.new_order(&NewOrder::new(&identifiers)).await?;
        self.prove_name(&mut order).await?;
        let key = KeyPair::from_pem(
            &data_folder::read(&self.folder, TLS_KEY)?.context("tls.key is missing")?,
        )?;
        order.finalize_csr(self.parameters()?.serialize_request(&key)?.der()).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        data_folder::write(&self.folder, ACME_CERTIFICATE, chain.trim_end())?;
        ensure!(
            !self.certificate.time_until_renewal()?.is_zero(),
            "the new certificate cannot be used; is this PC's clock right?"
        );
        Ok(())
    }

    async fn account(&self) -> Result<Account> {
        let Authority { directory, contact } = self.authority.clone();
        let client =
            reqwest::Client::builder().user_agent("idlegrid").timeout(CALL_TIME).build()?;
        let builder = Account::builder_with_http(Box::new(Client(client)));
        let stored = data_folder::read(&self.folder, ACME_ACCOUNT)?;
        let stored = stored.and_then(|json| serde_json::from_str::<StoredAccount>(&json).ok());
        if let Some(stored) = stored.filter(|stored| stored.directory == directory) {
            return Ok(builder.from_credentials(stored.credentials).await?);
        }
        let contact = contact.map(|address| format!("mailto:{address}"));
        let contact = Vec::from_iter(contact.as_deref());
        let new = NewAccount {
            contact: &contact,
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&new, directory.clone(), None).await?;
        data_folder::write(
            &self.folder,
            ACME_ACCOUNT,
            &serde_json::to_string(&StoredAccount { directory, credentials })?,
        )?;
        Ok(account)
    }

    async fn prove_name(&self, order: &mut Order) -> Result<()> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status != AuthorizationStatus::Valid {
                let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
                let mut challenge =
                    challenge.context("the authority does not offer TLS-ALPN-01")?;
                self.certificate.set_challenge(Some(
                    self.answer(challenge.key_authorization().digest().as_ref())?,
                ));
                challenge.set_ready().await?;
            }
        }
        let advice = || format!("the authority must reach this server at {}, port 443", self.name);
        if order.poll_ready(&POLLING).await.with_context(advice)? == OrderStatus::Ready {
            return Ok(());
        }
        let mut authorizations = order.authorizations();
        let mut failed = authorizations.next().await.with_context(advice)??;
        let problem =
            failed.refresh().await?.challenges.iter().find_map(|challenge| challenge.error.clone());
        Err(problem.map_or(anyhow!("the check has failed"), Into::into).context(advice()))
    }

    /// The certificate that answers a challenge.
    fn answer(&self, digest: &[u8]) -> Result<CertifiedKey> {
        let key = KeyPair::generate()?;
        let mut parameters = self.parameters()?;
        parameters.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
        let signer = any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        Ok(CertifiedKey::new(vec![parameters.self_signed(&key)?.into()], signer))
    }

    fn parameters(&self) -> Result<CertificateParams> {
        let mut parameters = CertificateParams::new([self.name.clone()])?;
        parameters.distinguished_name = DistinguishedName::new();
        Ok(parameters)
    }
}

/// Calls the authority as the server calls anything else: through its proxy, and with the system's roots.
struct Client(reqwest::Client);

impl HttpClient for Client {
    fn request(
        &self,
        request: hyper::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, instant_acme::Error>> {
        let client = self.0.clone();
        let call = async move {
            let (parts, body) = request.into_parts();
            let request = hyper::Request::from_parts(parts, body.collect().await?.to_bytes());
            anyhow::Ok(hyper::Response::from(client.execute(request.try_into()?).await?).into())
        };
        Box::pin(async {
            call.await.map_err(|error| instant_acme::Error::Other(format!("{error:#}").into()))
        })
    }
}
