//! Opening databases that other releases wrote. Each test writes rows as that release did, in plain SQL.

use std::path::Path;

use idlegrid_common::stencil::Tiling;
use idlegrid_common::{
    AttemptId, BlockInput, BlockRange, BlockShape, Digest, Gather, HostId, JobId, Needs, Order,
    Reduce, Scalar, SliceStride, Slices, Work,
};
use idlegrid_server::store::{JobFilter, ROOT, Store, StoredResult};
use serde_json::json;
use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use super::{accepted, append, attempt, with_url};
use crate::support::postgres::Database;
use crate::support::{fixture, on_both_databases};

on_both_databases!(
    totals_and_search_terms_are_worked_out_for_a_database_of_format_2,
    work_of_every_shape_is_converted_from_format_7,
    attempts_keep_their_ids_snapshots_and_keys_from_format_7,
    a_migration_that_fails_changes_nothing,
    a_database_from_a_later_release_is_refused
);

const ADD_HOSTS: &str = "INSERT INTO hosts (name, secret_hash, trusted, joined_ms)
                         VALUES ('busy', 'a', 1, 0), ('idle', 'b', 1, 0);";

async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    let create = if url.starts_with("sqlite") { "?mode=rwc" } else { "" };
    AnyConnection::connect(&format!("{url}{create}")).await.unwrap()
}

async fn execute(url: &str, sql: &str) -> sqlx::Result<()> {
    let mut connection = connect(url).await;
    let outcome = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
    connection.close().await.unwrap();
    outcome.map(drop)
}

/// Makes a database with only the first `format` migrations, and then runs `sql` in it.
async fn create_in_format(url: &str, format: i64, sql: &str) {
    let dialect = Path::new(url.split_once(':').unwrap().0);
    let migrator = Migrator::new(fixture("../migrations").join(dialect)).await.unwrap();
    let mut connection = connect(url).await;
    migrator.run_direct(Some(format), &mut connection, false).await.unwrap();
    connection.close().await.unwrap();
    execute(url, sql).await.unwrap();
}

/// The SQL that adds an open job, in any format up to 7.
fn add_job(work: &str) -> String {
    format!(
        r#"INSERT INTO jobs (state, spec, warnings, blocks, submitted_ms)
           VALUES ('queued', '{{"kind":"render","scene":"It''s.glb","seed":18446744073709551615}}', '[]', 100, 0);
           INSERT INTO rounds SELECT MAX(id), 0, '{work}' FROM jobs;"#
    )
}

/// The SQL that adds an attempt of host 1 at job 1, in any format up to 7.
fn add_attempt(range: BlockRange, accepted: &[BlockRange]) -> String {
    let BlockRange { start, end } = range;
    let accepted = json!(accepted);
    format!(
        "INSERT INTO attempts (job, round, host, lease, range_start, range_end, accepted, device_index,
                               device_name, driver, busy_us, result_digest, result)
         VALUES (1, 0, 1, 1, {start}, {end}, '{accepted}', 0, 'cpu', 'native', 1, '{}', '');",
        Digest::of(b"result")
    )
}

/// Work as the first release stored it: with no `needs`, `scalar` or `gather`.
fn oldest_work() -> String {
    format!(
        r#"{{"kernel":"pathtrace/1","params":[4294967295],"inputs":["{}"],
            "order":{{"blocks":100,"group_size":1,"stride":61}},"shape":{{"parts":2,"items":64,"floats":3}}}}"#,
        Digest::of(b"input")
    )
}

fn totals_and_search_terms_are_worked_out_for_a_database_of_format_2(database: Database) {
    with_url(database, async |url| {
        let range = BlockRange::new;
        let rows = [
            ADD_HOSTS.into(),
            add_job(&oldest_work()),
            add_attempt(range(0, 1), &[range(0, 1)]),
            add_attempt(range(0, 9), &[range(1, 3), range(5, 9)]),
        ];
        create_in_format(url, 2, &rows.concat()).await;

        let store = Store::open(url).await.unwrap();
        let job = JobId(1);
        let parts = store.contributions(job, 0, 9).await.unwrap();
        assert!(matches!(&parts[..], [part] if part.blocks == 7 && part.volunteer == "admin"));
        assert_eq!(store.job(job).await.unwrap().unwrap().account, ROOT);
        assert!(store.uses(Digest::of(b"input")).await.unwrap());
        store.index_for_search().await.unwrap();
        let filter =
            JobFilter { kind: "render".parse().ok(), text: "it'".into(), ..JobFilter::default() };
        assert_eq!(store.find_jobs(&filter, u64::MAX, 9).await.unwrap(), [job]);
        let hosts = store.hosts(&[1, 2].map(HostId)).await.unwrap();
        assert_eq!(hosts.iter().map(|(host, _)| host.blocks).collect::<Vec<_>>(), [7, 0]);
    });
}

/// Work of each shape as format 7 stored it, and what it must become.
fn work_of_every_shape() -> Vec<(String, Work)> {
    let [input, file, hashes] = ["input", "file", "hashes"].map(|it| Digest::of(it.as_bytes()));
    let stored = |template: &str| {
        let with_inputs = template.replace("INPUT", &input.to_string());
        with_inputs.replace("FILE", &file.to_string()).replace("HASHES", &hashes.to_string())
    };
    let shape =
        |parts, items, values, scalar, gather| BlockShape { parts, items, values, scalar, gather };
    let custom = |order, shape, time_limit| {
        let mut work = Work::of_kernel("custom/1", order, shape).with_params(vec![1, 0]);
        work.kernel_mut().time_limit = Some(time_limit);
        let needs = Needs {
            features: ["custom/1"].into_iter().collect(),
            custom: true,
            doubles: true,
            memory: u64::MAX,
            buffer: 33_554_432,
            disk: 4954,
            ..Needs::default()
        };
        Work { inputs: vec![input], needs, ..work }
    };

    let order = Order { stride: 61, ..Order::sequential(100, 1) };
    let mut oldest = Work::of_kernel("pathtrace/1", order, BlockShape::summed(2, 64, 3))
        .with_params(vec![u32::MAX]);
    oldest.inputs = vec![input];
    oldest.needs.features = ["pathtrace/1"].into_iter().collect();

    let tiling = Tiling {
        across: 2,
        down: 1,
        tile: 16,
        cell_bytes: 1,
        steps: 20,
        depth: 2,
        epoch_supersteps: 100,
    };
    let stepped =
        custom(Order::sequential(2, 1).repeated(3), shape(1, 16, 16, Scalar::U8, Gather::Join), 15)
            .with_block_input(BlockInput::Tiles { tiling, first: file });
    let spawning =
        custom(Order::sequential(250_000, 1), shape(1, 1, 784, Scalar::U8, Gather::Join), 15)
            .with_block_input(BlockInput::Items { bytes: 12, first: file })
            .with_params(Vec::new());
    let mut sliced =
        custom(Order::sequential(5000, 5000), shape(1, 1, 1, Scalar::F64, Gather::Join), 60);
    sliced.sliced = vec![Slices {
        file,
        start: 0,
        end: 40_000,
        slice_bytes: 40_000,
        hashes,
        numbering: vec![SliceStride { every: 5000, count: 1, step: 1 }],
        slots: 1,
    }];
    let reduced = custom(
        Order::sequential(17_362, 1),
        shape(9, 64, 1, Scalar::U64, Gather::Reduce(Reduce::Max)),
        600,
    );

    let stored_stepped = stored(
        r#"{"kernel":"custom/1","params":[1,0],"inputs":["INPUT"],
            "order":{"blocks":6,"group_size":1,"stride":1,"frame_blocks":2},
            "shape":{"parts":1,"items":16,"floats":16,"scalar":"u8","gather":"join"},
            "needs":{"kernel_set":3,"custom":true,"doubles":true,"memory":18446744073709551615,"buffer":33554432,"disk":4954},
            "time_limit":15,
            "fed":{"with":"tiles","mesh":{"across":2,"down":1,"tile":16,"cell_bytes":1,"steps":20,"depth":2,"leg_rounds":100},
                   "first":"FILE"}}"#,
    );
    let stored_spawning = stored(
        r#"{"kernel":"custom/1","params":[],"inputs":["INPUT"],"order":{"blocks":250000,"group_size":1,"stride":1},
            "shape":{"parts":1,"items":1,"floats":784,"scalar":"u8","gather":"join"},
            "needs":{"kernel_set":3,"custom":true,"doubles":true,"memory":18446744073709551615,"buffer":33554432,"disk":4954},
            "time_limit":15,"fed":{"with":"tasks","bytes":12,"first":"FILE"}}"#,
    );
    let stored_sliced = stored(
        r#"{"kernel":"custom/1","params":[1,0],"inputs":["INPUT"],
            "sliced":[{"file":"FILE","start":0,"end":40000,"slice_bytes":40000,"hashes":"HASHES",
                       "numbering":[{"every":5000,"count":1,"step":1}],"slots":1}],
            "order":{"blocks":5000,"group_size":5000,"stride":1},
            "shape":{"parts":1,"items":1,"floats":1,"scalar":"f64","gather":"join"},
            "needs":{"kernel_set":1,"custom":true,"doubles":true,"memory":18446744073709551615,"buffer":33554432,"disk":4954},
            "time_limit":60}"#,
    );
    let stored_reduced = stored(
        r#"{"kernel":"custom/1","params":[1,0],"inputs":["INPUT"],"order":{"blocks":17362,"group_size":1,"stride":1},
            "shape":{"parts":9,"items":64,"floats":1,"scalar":"u64","gather":{"reduce":"max"}},
            "needs":{"kernel_set":1,"custom":true,"doubles":true,"memory":18446744073709551615,"buffer":33554432,"disk":4954},
            "time_limit":600}"#,
    );
    vec![
        (oldest_work(), oldest),
        (stored_stepped, stepped),
        (stored_spawning, spawning),
        (stored_sliced, sliced),
        (stored_reduced, reduced),
    ]
}

fn work_of_every_shape_is_converted_from_format_7(database: Database) {
    with_url(database, async |url| {
        let (stored, expected): (Vec<_>, Vec<_>) = work_of_every_shape().into_iter().unzip();
        create_in_format(url, 7, &String::from_iter(stored.iter().map(|it| add_job(it)))).await;

        let store = Store::open(url).await.unwrap();
        let (jobs, works): (Vec<_>, Vec<_>) = store.open_jobs().await.unwrap().into_iter().unzip();
        assert_eq!(works, expected);
        assert_eq!(json!(jobs[0].spec)["seed"], u64::MAX);

        // Reading ignores unknown keys and fills in some missing ones, so compare the JSON too.
        let query = sqlx::query_scalar("SELECT work FROM job_work ORDER BY job");
        let rows: Vec<String> = query.fetch_all(&mut connect(url).await).await.unwrap();
        for (row, work) in rows.iter().zip(&expected) {
            assert_eq!(serde_json::from_str::<serde_json::Value>(row).unwrap(), json!(work));
        }
    });
}

fn attempts_keep_their_ids_snapshots_and_keys_from_format_7(database: Database) {
    with_url(database, async |url| {
        let mut sql = format!("{ADD_HOSTS}{}", add_job(&oldest_work()));
        for block in 0..3 {
            let range = BlockRange::new(block, block + 1);
            sql += &add_attempt(range, &[range]);
        }
        // The snapshot holds attempt 1, whose row is deleted to show that the snapshot is read.
        // Attempt 3 is deleted to show that its id is not used again.
        let packed = match url.starts_with("sqlite") {
            true => "X'0101000101000100'",
            false => r"'\x0101000101000100'",
        };
        sql += &format!(
            "INSERT INTO recaps VALUES (1, 0, 1, {packed}); DELETE FROM attempts WHERE id <> 2"
        );
        create_in_format(url, 7, &sql).await;

        let store = Store::open(url).await.unwrap();
        let job = JobId(1);
        assert_eq!(accepted(&store, job).await, BlockRange::new(0, 2).into());
        let (_, result) = store.result(job, AttemptId(2)).await.unwrap();
        assert_eq!(result, StoredResult::Blob(Digest::of(b"result"), 0));
        let new = attempt(&store, job, 5, result).await;
        let add = async || append(&store, &[(&new, &new.range.into())]).await.unwrap();
        assert_eq!([add().await, add().await], [[Some(AttemptId(4))], [None]]);
        store.close().await;

        for dangling in ["attempts SET job = 9", "attempts SET host = 9", "job_work SET job = 9"] {
            let error = execute(url, &format!("UPDATE {dangling}")).await.unwrap_err();
            assert!(error.as_database_error().unwrap().is_foreign_key_violation(), "{error}");
        }
    });
}

fn a_migration_that_fails_changes_nothing(database: Database) {
    with_url(database, async |url| {
        create_in_format(url, 7, &[add_job(&oldest_work()), add_job("{")].concat()).await;
        assert!(Store::open(url).await.is_err());

        execute(url, "DELETE FROM rounds WHERE job = 2").await.unwrap();
        let store = Store::open(url).await.unwrap();
        assert_eq!(store.work(JobId(1)).await.unwrap(), Some(work_of_every_shape().remove(0).1));
    });
}

fn a_database_from_a_later_release_is_refused(database: Database) {
    with_url(database, async |url| {
        Store::open(url).await.unwrap().close().await;
        let pool = sqlx::AnyPool::connect(url).await.unwrap();
        sqlx::query("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1")
            .execute(&pool)
            .await
            .unwrap();
        assert!(Store::open(url).await.err().unwrap().to_string().contains("a later release"));
    });
}
