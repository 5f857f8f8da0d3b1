//! Proxies and certificates.

use std::path::Path;
use std::sync::Arc;

use idlegrid_common::JoinLink;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::support::grid::{Grid, small_job};
use crate::support::port::Port;
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::volunteer::{Volunteer, agent_command, put};

type Authority = CertifiedIssuer<'static, KeyPair>;

/// Puts TLS in front of a grid, and returns the link through that.
fn secure(
    runtime: &Runtime,
    grid: &Grid,
    authority: &Authority,
    name: &str,
    last_year: i32,
) -> String {
    let mut facts = CertificateParams::new([name.to_owned()]).unwrap();
    let key = KeyPair::generate().unwrap();
    facts.not_after = date_time_ymd(last_year, 1, 1);
    let chain = vec![facts.signed_by(&key, authority).unwrap().der().clone()];
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let server = grid.address().to_owned();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let link = JoinLink {
        server: format!("https://{}", listener.local_addr().unwrap()).parse().unwrap(),
        ..grid.link.clone()
    };
    runtime.spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let near = acceptor.accept(near);
            let far = TcpStream::connect(server.clone());
            tokio::spawn(async {
                tokio::io::copy_bidirectional(&mut near.await?, &mut far.await?).await
            });
        }
    });
    link.to_string()
}

/// Joins once, and returns what it printed.
#[track_caller]
fn join(grid: &Grid, words: &[&str], environment: &[(&str, &Path)], code: i32) -> String {
    let mut command = agent_command(&grid.path("joiner"), &[&["join"], words].concat());
    Process::ends_with(command.envs(environment.iter().copied()), code).log()
}

#[test]
fn a_bad_certificate_is_told_from_an_absent_server_and_a_companys_authority_can_be_trusted() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let runtime = Runtime::new().unwrap();
    let mut facts = CertificateParams::default();
    facts.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    facts.distinguished_name.push(DnType::CommonName, "a company");
    let authority = Authority::self_signed(facts, KeyPair::generate().unwrap()).unwrap();
    let pem = grid.path("Company CA.PEM");
    let der = grid.path("company.cer");
    put(&pem, format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")));
    put(&der, authority.der());
    let trusting = format!("--ca-file={}", der.display());
    let [good, expired, misnamed] =
        [("127.0.0.1", 4000), ("127.0.0.1", 2001), ("other.test", 4000)]
            .map(|(name, year)| secure(&runtime, &grid, &authority, name, year));
    let closed = Port::reserve();
    let absent = format!("https://{}/join/a", closed.address());
    std::thread::scope(|scope| {
        for (at, (words, cause)) in [
            (vec![&*expired, &trusting], "has expired"),
            (vec![&misnamed, &trusting], "is for another name"),
            (vec![&absent], "no reply from"),
            (vec![&good, "--ca-file=absent.pem"], "cannot use the certificates in"),
        ]
        .into_iter()
        .enumerate()
        {
            let data = grid.path(&at.to_string());
            scope.spawn(move || {
                let log = Process::ends_with(
                    &mut agent_command(&data, &[&["join"], &words[..]].concat()),
                    1,
                )
                .log();
                assert!(log.contains(cause) && !data.exists(), "{log}");
            });
        }
    });
    put(grid.path("roots.pem"), authority.pem());
    join(&grid, &[&good], &[("SSL_CERT_FILE", &grid.path("roots.pem"))], 0);

    let volunteer = Volunteer::with_link(&grid, &good, &[], &[]);
    volunteer.notes("is from an authority that this PC does not trust");
    volunteer.ask(&["limits", &format!("ca_file={}", pem.display())]);
    grid.finish(grid.submit(&small_job()));
}

#[test]
fn a_proxy_with_no_scheme_is_used_and_one_that_cannot_be_is_explained() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let proxy = Proxy::start(&grid.link, Record::default());
    let address = proxy.link.server.url.replace("http://", "");
    // Only the proxy knows this name.
    let link = JoinLink { server: "http://grid.invalid".parse().unwrap(), ..grid.link.clone() }
        .to_string();
    let volunteer = Volunteer::with_link(&grid, &link, &[], &[("http_proxy", address.as_ref())]);
    grid.finish(grid.submit(&small_job()));
    drop(volunteer);
    join(&grid, &[&link, "--proxy", &address], &[], 0);
    assert!(
        join(&grid, &[&link, "--proxy", "http://wpad/proxy.pac"], &[], 2)
            .contains("a PAC script cannot be used")
    );
    let log = join(
        &grid,
        &[&link, "--proxy=auto"],
        &[("HTTP_PROXY", "socks5://me:secret@127.0.0.1:1".as_ref())],
        1,
    );
    assert!(
        log.contains("HTTP_PROXY cannot be used: only http and https") && !log.contains("secret"),
        "{log}"
    );
}
