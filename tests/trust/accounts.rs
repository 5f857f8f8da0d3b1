//! Accounts, their secrets and their quotas, through the API.

use idlegrid_api::Trust;
use idlegrid_common::{Digest, Invitation, JoinLink};
use serde_json::{Value, json};

use crate::support::grid::{Grid, endless_job, small_job};
use crate::support::people::{PASSWORD, Person};
use crate::support::postgres::Database;
use crate::support::scripted::Scripted;
use crate::support::{assert_problem, fixture, on_both_databases};

on_both_databases!(
    an_invitation_makes_one_account_and_a_password_makes_tokens,
    what_is_revoked_or_disabled_stops_working_at_once,
    only_an_admin_has_trusted_links_and_hosts,
    quotas_bind_everybody_but_an_admin
);

fn joining(grid: &Grid, link: &JoinLink, name: &str) -> reqwest::blocking::Response {
    let request = json!({"version": 2, "name": name, "secret": format!("{name:x<32}")});
    Person(link.token.clone()).send(grid, "POST agent/join", request)
}

fn an_invitation_makes_one_account_and_a_password_makes_tokens(database: Database) {
    let grid = Grid::without_expiry(database);
    let link = grid.admin().make(&grid, "invitations", json!({"name": "Zoë", "role": "owner"}));
    let invitation = link.parse::<Invitation>().unwrap().token;
    let sign_up = |name, password| {
        grid.nobody().send(
            &grid,
            "POST accounts",
            json!({"name": name, "password": password, "invitation": invitation}),
        )
    };
    assert_problem(sign_up("ADMIN", PASSWORD), 409, "taken");
    assert_problem(sign_up("Zoë'; --", "short"), 400, "8 to 1,024");
    assert_problem(sign_up("a\nb", PASSWORD), 400, "plain text");
    assert_eq!(sign_up("Zoë'; --", PASSWORD).status(), 201);
    assert_problem(sign_up("Second", PASSWORD), 403, "has been used");

    let sign_in = |name, password| {
        grid.nobody().send(&grid, "POST login", json!({"name": name, "password": password}))
    };
    // The first account has no password until one is set.
    for (name, password) in [("Zoë'; --", "incorrect horse"), ("nobody", PASSWORD), ("admin", "")]
    {
        assert_problem(sign_in(name, password), 401, "the name or the password is wrong");
    }
    let zoe = Person(
        sign_in("ZOË'; --", PASSWORD).json::<Value>().unwrap()["secret"].as_str().unwrap().into(),
    );
    assert_eq!(zoe.get(&grid, "account")["role"], "owner");
    let change = |old| {
        zoe.send(&grid, "POST account/password", json!({"old": old, "new": "battery staple"}))
    };
    assert_problem(change("a guess"), 403, "present password");
    assert_eq!(change(PASSWORD).status(), 204);
    assert_eq!(
        [PASSWORD, "battery staple"].map(|password| sign_in("Zoë'; --", password).status()),
        [401, 201]
    );
}

#[test]
fn open_sign_up_gives_the_role_that_the_admin_chose() {
    for (flag, role) in [("--open-signup", "volunteer"), ("--open-signup=owner", "owner")] {
        let grid = Grid::with_flags(Database::Sqlite, &[flag]);
        let token =
            grid.nobody().make(&grid, "accounts", json!({"name": "anybody", "password": PASSWORD}));
        assert_eq!(Person(token).get(&grid, "account")["role"], role);
    }
}

fn what_is_revoked_or_disabled_stops_working_at_once(database: Database) {
    let grid = Grid::without_expiry(database);
    let vera = grid.person("vera", "volunteer");
    let [token, link] = ["tokens", "links"]
        .map(|list| vera.ask(&grid, &format!("POST {list}"), json!({"name": "n"})));
    let script = Person(token["secret"].as_str().unwrap().into());
    let join_link = link["secret"].as_str().unwrap().parse().unwrap();
    let host = Person(Scripted::join_with(&grid, "pc", &join_link).secret);
    drop(grid.agent_via("agent", &join_link));
    let statuses = || {
        [(&script, "GET account"), (&host, "GET agent/host")]
            .map(|(who, call)| who.send(&grid, call, Value::Null).status())
    };
    assert_eq!(statuses(), [200, 200]);

    let account = format!("PATCH accounts/{}", vera.get(&grid, "account")["id"]);
    grid.admin().ask(&grid, &account, json!({"disabled": true}));
    assert_eq!(statuses(), [403, 403]);
    assert_problem(joining(&grid, &join_link, "second"), 403, "disabled");
    assert_problem(
        grid.nobody().send(&grid, "POST login", json!({"name": "vera", "password": PASSWORD})),
        403,
        "disabled",
    );
    grid.admin().ask(&grid, &account, json!({"disabled": false}));
    assert_eq!(statuses(), [200, 200]);

    vera.ask(&grid, &format!("DELETE tokens/{}", token["id"]), Value::Null);
    vera.ask(&grid, &format!("DELETE links/{}", link["id"]), Value::Null);
    assert_eq!(statuses(), [401, 200]);
    assert_problem(joining(&grid, &join_link, "second"), 401, "join link");
    // An agent that has already joined still starts with the revoked link on its command line.
    drop(grid.agent_via("agent", &join_link));
    vera.ask(&grid, "DELETE hosts/1", Value::Null);
    assert_eq!(statuses(), [401, 401]);
    assert_problem(
        grid.admin().send(&grid, "PATCH accounts/1", json!({"disabled": true})),
        409,
        "way back in",
    );
}

fn only_an_admin_has_trusted_links_and_hosts(database: Database) {
    let grid = Grid::without_expiry(database);
    let owner = grid.person("olga", "owner");
    let ada = grid.person("ada", "admin");
    for wish in [json!({"name": "n", "trusted": true}), json!({"name": "n", "volunteer": "ada"})] {
        assert_problem(owner.send(&grid, "POST links", wish), 403, "only an admin");
    }
    assert_problem(
        ada.send(&grid, "POST links", json!({"name": "n", "trusted": true, "volunteer": "v"})),
        400,
        "never for a volunteer",
    );
    let trusted: JoinLink =
        ada.make(&grid, "links", json!({"name": "lab", "trusted": true})).parse().unwrap();
    let plain: JoinLink = ada.make(&grid, "links", json!({"name": "friends"})).parse().unwrap();
    let is_labelled = |link: &JoinLink| link.to_string().contains("/join/trusted");
    assert_eq!([&grid.link, &trusted, &plain].map(is_labelled), [true, true, false]);
    assert!(grid.server.stdout().contains("This link is trusted"));
    Scripted::join_with(&grid, "own", &trusted);
    Scripted::join_with(&grid, "friend", &plain);
    // Joining again with a trusted link does not make an existing host trusted.
    Scripted::join_with(&grid, "friend", &trusted);
    assert_eq!([1, 2].map(|id| grid.host(id).trust), [Trust::Trusted, Trust::New]);

    ada.make(&grid, "invitations", json!({"name": "herself again", "role": "admin"}));
    grid.change_account(&ada, json!({"role": "volunteer"}));
    assert_problem(ada.send(&grid, "GET accounts", Value::Null), 403, "for an admin");
    assert_problem(joining(&grid, &trusted, "late"), 401, "join link");
    assert_eq!([1, 2].map(|id| grid.host(id).left_ms.is_some()), [true, false]);
    assert_eq!(grid.admin().get(&grid, "invitations")["items"], json!([]));
}

fn quotas_bind_everybody_but_an_admin(database: Database) {
    let grid = Grid::without_expiry(database);
    let quotas = json!({"max_jobs": 1, "max_hosts": 1, "max_storage": 1 << 20});
    let owner = grid.person("olga", "owner");
    let ada = grid.person("ada", "admin");
    [&owner, &ada].iter().for_each(|person| grid.change_account(person, quotas.clone()));
    let put = |person: &Person, name: &[u8], bytes| {
        let call = person.request(&grid, &format!("PUT files/{}?size=600000", Digest::of(name)));
        call.body(vec![0; bytes]).send().unwrap()
    };
    let [link, own] = [&owner, &ada]
        .map(|person| person.make(&grid, "links", json!({"name": "n"})).parse().unwrap());

    assert_problem(owner.submit(&grid, &endless_job()), 403, "quota of 1 MiB of files and results");
    assert_eq!(owner.submit(&grid, &small_job()).status(), 201);
    assert_problem(owner.submit(&grid, &small_job()), 403, "quota of 1 unfinished job;");
    owner.ask(&grid, "POST jobs/1/cancel", Value::Null);
    assert_eq!(owner.submit(&grid, &small_job()).status(), 201);
    // An upload counts towards the quota by the bytes received, not by its declared size.
    assert_eq!(
        [(b"a", 0), (b"b", 599_999), (b"c", 0)]
            .map(|(name, bytes)| put(&owner, name, bytes).status()),
        [200, 200, 403]
    );
    let scene = Digest::of(&std::fs::read(fixture("scenes/box.glb")).unwrap());
    assert_problem(
        owner.send(&grid, &format!("PUT files/{scene}?size=99999"), Value::Null),
        422,
        "not 99999",
    );
    assert_eq!(["a", "a", "b"].map(|name| joining(&grid, &link, name).status()), [200, 200, 403]);
    let usage = &owner.get(&grid, "account")["usage"];
    assert!(
        usage["jobs"] == 1 && usage["hosts"] == 1 && usage["storage"].as_u64() > Some(600_000),
        "{usage}"
    );

    for name in ["c", "d"] {
        let statuses = [
            ada.submit(&grid, &endless_job()),
            put(&ada, name.as_bytes(), 599_999),
            joining(&grid, &own, name),
        ];
        assert_eq!(statuses.map(|response| response.status()), [201, 200, 200]);
    }
}
