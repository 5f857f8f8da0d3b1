//! `idlegrid jobs tasks`.

use anyhow::Result;
use idlegrid_api::{Page, Task, TaskState};
use idlegrid_client::rest::Client;
use idlegrid_common::words::duration;
use idlegrid_common::{ByteSize, JobId};
use idlegrid_console::Outcome;
use idlegrid_runner::terminal::{listing, printable, printable_output};
use serde_json::json;

pub fn parse_state(text: &str) -> Result<TaskState, &'static str> {
    serde_json::from_value(json!(text)).map_err(|_| "it is waiting, running, done or failed")
}

/// A table of the first `limit` tasks, or of those in one state.
pub async fn list(
    client: &Client,
    id: JobId,
    state: Option<TaskState>,
    limit: usize,
) -> Result<Outcome> {
    let filter = state.map(|state| format!("&state={state}")).unwrap_or_default();
    let mut tasks = Vec::new();
    let mut cursor = Some(0);
    while let Some(after) = cursor.filter(|_| tasks.len() < limit) {
        let page: Page<Task> =
            client.get(&format!("jobs/{id}/tasks?cursor={after}&limit=1000{filter}")).await?;
        tasks.extend(page.items);
        cursor = page.next.filter(|&next| next > after);
    }
    let has_more = cursor.is_some() || tasks.len() > limit;
    tasks.truncate(limit);
    let heading = ["item", "task", "state", "host", "time", "memory", "exit", "problem"];
    let more = if has_more { "\nThere are more; raise --limit." } else { "" };
    Ok(Outcome {
        text: listing(heading, tasks.iter().map(row), "No tasks") + more,
        json: json!({"tasks": tasks}),
    })
}

fn row(task: &Task) -> [String; 8] {
    [
        task.item.join(" "),
        task.number.to_string(),
        task.state.to_string(),
        task.host_name.clone().unwrap_or_default(),
        task.seconds
            .map(
                |seconds| {
                    if seconds < 10.0 { format!("{seconds:.2} s") } else { duration(seconds) }
                },
            )
            .unwrap_or_default(),
        task.memory.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
        task.exit_status.map(|status| status.to_string()).unwrap_or_default(),
        task.problem.clone().filter(|_| task.exit_status.is_none()).unwrap_or_default(),
    ]
}

/// One task's state and log.
pub async fn log(client: &Client, id: JobId, number: u64) -> Result<Outcome> {
    let task: Task = client.get(&format!("jobs/{id}/tasks/{number}")).await?;
    let state = task.problem.clone().unwrap_or(format!("is {}", task.state));
    let title = printable(&format!("Task {number} ({}) {state}", task.item.join(" ")));
    Ok(Outcome {
        text: format!("{title}\n{}", printable_output(&task.log)).trim_end().into(),
        json: json!(task),
    })
}
