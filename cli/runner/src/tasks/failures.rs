//! The summary of a job's failed tasks.

use idlegrid_api::Task;
use idlegrid_common::words::{count, whole};

use crate::terminal::{printable, printable_output};

const SHOWN_TASKS: usize = 10;
const SHOWN_LINES: usize = 10;
const MAX_LINE_CHARACTERS: usize = 400;

/// How many tasks have failed, and the first few of them.
#[derive(Default)]
pub struct Failures {
    pub count: u64,
    pub first: Vec<Task>,
}

impl Failures {
    pub fn add(&mut self, task: Task) {
        self.count += 1;
        if self.first.len() < SHOWN_TASKS {
            self.first.push(task);
        }
    }

    /// A line for each task, followed by the end of its log unless that is the same as the one before.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut last_log = "";
        for task in &self.first {
            let host =
                task.host_name.as_ref().map(|name| format!(", on {name}")).unwrap_or_default();
            let tries = if task.failures > 1 {
                format!(", after {}", count(task.failures, "run"))
            } else {
                String::new()
            };
            let problem = task.problem.as_deref().unwrap_or("has failed");
            lines.push(printable(&format!(
                "Task {} ({}) {problem}{host}{tries}",
                task.number,
                cut(&task.item.join(" "))
            )));
            if std::mem::replace(&mut last_log, &task.log) != task.log {
                let log: Vec<_> = task.log.trim_end().lines().collect();
                let end = &log[log.len().saturating_sub(SHOWN_LINES)..];
                lines
                    .extend(end.iter().map(|line| format!("    {}", printable_output(&cut(line)))));
            }
        }
        let others = self.count - self.first.len() as u64;
        lines.extend((others > 0).then(|| format!("And {} more.", whole(others))));
        lines
    }
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
