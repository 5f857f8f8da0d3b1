//! Several servers on one Postgres and one bucket.

use std::fs;

use idlegrid_api::JobState;
use idlegrid_common::protocol::{Claim, SyncRequest};
use idlegrid_common::{Address, Digest, JobId, JoinLink};
use idlegrid_server::store::{Candidate, Election, Store, Term};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::{AnyConnection, Connection};

use crate::support::cluster::{Balancer, Cluster};
use crate::support::grid::{
    Grid, endless_job, medium_job, medium_picture, small_job, turntable_job, with,
};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::s3::S3;
use crate::support::scripted::{Scripted, reporting};
use crate::support::work_dir::{WorkDir, assert_has};
use crate::support::{assert_problem, until};

#[test]
fn a_follower_serves_pages_and_files_and_passes_on_all_other_calls() {
    let mut cluster = Cluster::start(&["--heartbeat=0.5"]);
    let [leader, follower] = &cluster.servers;
    assert!(leader.token == follower.token && leader.link.token == follower.link.token);
    let _agent = follower.agent("a");
    let owner = follower.person("Olga", "owner");
    let picture = follower.finish(follower.submit(&small_job()));
    assert!(leader.finish(JobId(1)) == picture);
    assert_problem(owner.send(follower, "GET jobs/1/result", Value::Null), 404, "no job 1");
    assert_problem(follower.nobody().send(follower, "GET jobs", Value::Null), 401, "Bearer");
    let forged = leader.admin().request(leader, "GET jobs").header("idlegrid-escort", "{}");
    assert_problem(forged.send().unwrap(), 503, "another server");

    let frames = follower.submit(&turntable_job());
    let zip = follower.finish(frames);
    assert_eq!(zip::ZipArchive::new(std::io::Cursor::new(zip)).unwrap().len(), 12);
    assert_has(&follower.get(&format!("jobs/{frames}/events")).text().unwrap(), &["\"done\""]);

    // These files are large enough to need multipart uploads to the bucket.
    let work_dir = WorkDir::new();
    work_dir.write("job.toml", "kind = 'matmul'\na = 'a.npy'\nb = 'b.npy'");
    work_dir.numpy("np.save('a', rng.integers(0, 4, (9000, 512)).astype('f4')); np.save('b', np.ones((512, 8), 'f4'))");
    work_dir.run(follower);
    work_dir.numpy("same(np.load('out.npy'), np.load('a.npy') @ np.load('b.npy'))");
    follower.fsck();

    // Corrupt the leader's cached copies, so that correct data can come only from the follower
    // reading the bucket.
    for folder in leader.path("server/.idlegrid-cache").read_dir().unwrap() {
        for copy in folder.unwrap().path().read_dir().unwrap().map(|copy| copy.unwrap().path()) {
            fs::write(&copy, vec![0; copy.metadata().unwrap().len() as usize]).unwrap();
        }
    }
    let part = follower
        .admin()
        .request(follower, "GET jobs/1/result?format=exr")
        .header("range", "bytes=5-99");
    let part = part.send().unwrap();
    assert!(part.status() == 206 && part.bytes().unwrap() == picture[5..100]);

    leader.server.signal(Signal::STOP);
    let page = follower.request(Method::GET, "/").send().unwrap();
    assert!(page.status() == 200 && page.headers().contains_key("content-security-policy"));
    assert_eq!(follower.status(JobId(1)).state, JobState::Done, "a call waits for the next leader");
    cluster.servers[0].server.end(Signal::KILL);
    let follower = &cluster.servers[1];
    for id in 1..=3 {
        follower.admin().ask(follower, &format!("DELETE jobs/{id}"), Value::Null);
    }
    until("the bucket is empty", || cluster.s3.names().is_empty().then_some(()));
}

#[test]
fn a_job_outlives_a_killed_leader_a_frozen_one_and_one_that_stops() {
    let mut cluster = Cluster::start(&["--tls", "--heartbeat=0.3"]);
    let balancer = Balancer::start(&cluster.servers);
    let agents = ["a", "b"].map(|name| cluster.servers[0].agent_via(name, &balancer.link));
    for (term, signal) in [(1, Signal::KILL), (2, Signal::STOP), (3, Signal::TERM)] {
        let [old, new] = cluster.servers.get_disjoint_mut([(term - 1) % 2, term % 2]).unwrap();
        let job = new.submit(&medium_job());
        old.wait_for_progress(job, 0.1);
        old.server.signal(signal);
        new.server.wait_for_log(&format!("this server leads, in term {}", term + 1));
        new.server.wait_for_log(&format!("job {job} resumes"));
        assert!(new.finish(job) == medium_picture());
        if signal == Signal::STOP {
            let is_told =
                |agent: &Process| agent.log().contains("another server has begun to lead");
            until("an agent gives up its call to the frozen one", || {
                agents.iter().any(is_told).then_some(())
            });
            old.server.signal(Signal::CONT);
        } else {
            old.server.wait();
            old.restart();
        }
        old.server.wait_for_log(&format!("in term {}", term + 1));
        assert!(old.finish(job) == medium_picture());
    }
    cluster.servers[0].fsck();
}

#[test]
fn a_frozen_leader_that_wakes_writes_nothing() {
    let cluster = Cluster::start(&["--heartbeat=60"]);
    let [old, new] = &cluster.servers;
    let job = old.submit(&endless_job());
    let mut host = Scripted::join(old, "pc");
    let grant = host.lease(old);
    old.server.signal(Signal::STOP);
    new.server.wait_for_log("this server leads");
    assert_eq!(new.cancel(job).status(), 200);
    std::thread::scope(|scope| {
        // Send a result as the old leader resumes, while it still believes that the job is open.
        let range = grant.lease.ranges.iter().next().unwrap();
        let payload = vec![0; range.len() as usize * grant.work.result_bytes()];
        let mut request = reporting(&grant, range, payload.len());
        request.version = idlegrid_common::protocol::VERSION;
        let call = scope.spawn(move || {
            host.send(old, idlegrid_common::frame::encode(&request, &payload).unwrap())
        });
        old.server.signal(Signal::CONT);
        let reply = call.join().unwrap();
        assert!(
            reply.status() == 503
                || reply.json::<Value>().unwrap()["receipts"] == json!(["job_over"])
        );
    });
    old.server.wait_for_log("no longer leads");
    assert_eq!(old.status(job).state, JobState::Cancelled);
    assert_eq!(cluster.ask("SELECT COUNT(*) FROM attempts"), 0);
}

#[test]
fn a_new_term_ends_the_old_ones_transactions_and_refuses_its_writes() {
    let database = Database::postgres();
    let url = database.url().unwrap();
    let own = Candidate {
        name: "a".into(),
        address: "localhost:1".parse().unwrap(),
        pass: Digest::of(b""),
        blobs: "".into(),
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let old = Store::open_in(&url, Some(Term(1))).await.unwrap();
        let mut election = Election::new(&url);
        assert_eq!(election.take_over(Term(0), false, &own).await.unwrap(), Some(Term(1)));
        assert_eq!(
            election.take_over(Term(0), true, &own).await.unwrap(),
            None,
            "another was quicker"
        );
        old.get_or_set("word", "first", true).await.unwrap();

        let mut frozen = AnyConnection::connect(&url).await.unwrap();
        let begun =
            "BEGIN; SELECT term FROM leader FOR KEY SHARE; UPDATE settings SET value = 'late'";
        sqlx::raw_sql(begun).execute(&mut frozen).await.unwrap();
        assert!(
            election.renew(Term(1), &own.address).await.unwrap(),
            "a write holds up no renewal"
        );
        assert_eq!(
            election.take_over(Term(1), false, &own).await.unwrap(),
            None,
            "it has not expired"
        );
        election.resign(Term(1)).await.unwrap();
        assert_eq!(election.take_over(Term(1), false, &own).await.unwrap(), Some(Term(2)));

        assert!(sqlx::raw_sql("COMMIT").execute(&mut frozen).await.is_err());
        assert!(!election.renew(Term(1), &own.address).await.unwrap());
        assert_has(
            &old.get_or_set("word", "late", true).await.unwrap_err().to_string(),
            &["does not lead"],
        );
        let new = Store::open_in(&url, Some(Term(2))).await.unwrap();
        assert_eq!(new.get_or_set("word", "second", false).await.unwrap(), "first");
    });
}

#[test]
#[ignore = "slow"]
fn a_deletion_that_reaches_the_bucket_late_takes_nothing_that_is_needed() {
    let mut cluster = Cluster::start(&["--heartbeat=0.5"]);
    let old = &cluster.servers[0];
    let job = old.submit(&small_job());
    old.cancel(job);
    cluster.line.hold_deletions(true);
    old.admin().ask(old, &format!("DELETE jobs/{job}"), Value::Null);
    until("a deletion is under way", || {
        (cluster.ask("SELECT COUNT(*) FROM spent_keys") > 0).then_some(())
    });
    cluster.servers[0].server.end(Signal::KILL);
    cluster.line.hold_deletions(false);

    let new = &cluster.servers[1];
    new.server.wait_for_log("this server leads");
    let _agent = new.agent("a");
    let job = new.submit(&small_job());
    new.finish(job);
    let moved = cluster
        .s3
        .names()
        .into_iter()
        .find(|name| name.contains('.'))
        .expect("a blob has a new key");
    cluster.s3.corrupt(&moved[..64]);
    new.fsck();
    cluster.s3.corrupt(&moved);
    assert_has(
        &Process::ends_with(&mut new.data_command(&["fsck"]), 1).stdout(),
        &[&moved[..64], "damaged"],
    );
}

#[test]
fn a_secret_that_is_deleted_on_one_server_is_replaced_on_all() {
    let mut cluster = Cluster::start(&[]);
    fs::remove_file(cluster.servers[1].path("server/admin.token")).unwrap();
    for grid in cluster.servers.iter_mut().rev() {
        grid.server.end(Signal::TERM);
        grid.restart();
    }
    let [first, second] = cluster
        .servers
        .each_ref()
        .map(|it| fs::read_to_string(it.path("server/admin.token")).unwrap());
    let grid = &mut cluster.servers[0];
    assert!(first == second && grid.get("jobs").status() == 401);
    grid.token = first.trim().into();
    assert_eq!(grid.get("jobs").status(), 200);

    cluster.servers.iter_mut().for_each(|grid| _ = grid.server.end(Signal::TERM));
    let forgetful = format!(
        "serve --data d --listen 127.0.0.1:0 --database {}",
        cluster.database.url().unwrap()
    );
    assert_has(
        &WorkDir::new().error_message(None, &forgetful),
        &["keeps its blobs in s3://grid/some/where"],
    );
}

#[test]
fn a_server_refuses_to_share_a_database_but_not_its_blobs_and_names_a_bad_bucket() {
    let grid = Grid::start(Database::postgres());
    let s3 = S3::start();
    let work_dir = WorkDir::new();
    let serve = |flags: &str| {
        work_dir.command(None, &format!("serve --data d --listen 127.0.0.1:0 {flags}"))
    };
    let refusal = |command: &mut _| Process::ends_with(command, 1).log();
    let second = refusal(&mut serve(&format!("--database {}", grid.database.url().unwrap())));
    assert_has(&second, &["it keeps its blobs in", "--blobs s3://"]);
    assert_eq!(grid.get("jobs").status(), 200);

    let blobs = format!("--blobs {}", s3.url());
    assert_has(
        &refusal(serve(&blobs).env("AWS_SECRET_ACCESS_KEY", "wrong")),
        &["s3://grid/some/where", "403"],
    );
    assert_has(&refusal(serve(&blobs).env_remove("AWS_ACCESS_KEY_ID")), &["AWS_ACCESS_KEY_ID"]);
    assert_has(
        &refusal(&mut serve(&blobs.replace("//grid", "//other"))),
        &["s3://other", "NoSuchBucket"],
    );
    assert_has(&refusal(&mut serve(&format!("{blobs}&regoin=x"))), &["regoin"]);
}

/// Every path has been used before each change, so that any cache or open connection on it knows the caller.
#[test]
fn revoking_and_disabling_take_effect_at_once_on_both_servers_and_behind_a_proxy() {
    let cluster = Cluster::start(&["--behind-proxy", "--public-url=https://grid.example"]);
    let [leader, follower] = &cluster.servers;
    let balancer = Balancer::start(&cluster.servers);
    // The links name the public address, and a proxy that keeps its connections open stands in for that.
    let at = |address: &str| {
        let url = format!("http://{}", address.rsplit('/').next().unwrap());
        JoinLink { server: Address { url, fingerprint: None }, token: String::new() }
    };
    let proxy = Proxy::start(&at(&balancer.link.server.url), Record::default());
    let paths =
        [leader.address(), follower.address(), &balancer.link.server.url, &proxy.link.server.url]
            .map(at);
    let statuses = |path: &str, token: &str| {
        paths.each_ref().map(|link| {
            let call = leader.http.get(format!("{}/api/v1/{path}", link.server.url));
            call.bearer_auth(token).send().unwrap().status().as_u16()
        })
    };
    for (changer, name) in [(leader, "olga"), (follower, "otto")] {
        let admin = changer.admin();
        let owner = changer.person(name, "owner");
        let token = owner.ask(changer, "POST tokens", json!({"name": "script"}));
        let link = owner.ask(changer, "POST links", json!({"name": "PCs"}));
        let join: JoinLink = link["secret"].as_str().unwrap().parse().unwrap();
        let mut host = Scripted::join_with(follower, name, &join);
        let secret = host.secret.clone();
        let account = format!("PATCH accounts/{}", owner.get(changer, "account")["id"]);

        let job = leader.submit(&with(endless_job(), json!({"hosts": "any"})));
        let grant = host.lease(follower);
        admin.ask(changer, &format!("PATCH hosts/{}", host.id), json!({"disabled": true}));
        for server in [leader, follower] {
            assert_eq!(server.status(job).devices, 0);
            let claim = Claim {
                lease: grant.lease.clone(),
                mac: grant.mac,
                open: grant.lease.ranges.clone(),
            };
            let request =
                SyncRequest { claims: vec![claim], wants_work: true, ..Default::default() };
            let reply = host.sync(server, request, &[]);
            assert!(reply.kept.is_empty() && reply.grants.is_empty());
        }
        leader.cancel(job);

        for (path, bearer, change, body, refusal) in [
            (
                "jobs",
                token["secret"].as_str().unwrap(),
                format!("DELETE tokens/{}", token["id"]),
                Value::Null,
                401,
            ),
            ("lending", &join.token, format!("DELETE links/{}", link["id"]), Value::Null, 401),
            ("agent/host", &secret, format!("DELETE hosts/{}", host.id), Value::Null, 401),
            ("jobs", &owner.0, account.clone(), json!({"role": "volunteer"}), 403),
            ("account", &owner.0, account, json!({"disabled": true}), 403),
        ] {
            assert_eq!(statuses(path, bearer), [200; 4], "before {change}");
            admin.ask(changer, &change, body);
            assert_eq!(statuses(path, bearer), [refusal; 4], "after {change}");
        }
    }
}
