//! The values that are parsed from a word or a line. A value that can be printed must parse back to itself.

use std::fmt::Display;
use std::str::FromStr;

use idlegrid_api::spec::{
    Balancer, CostMap, Crop, Deadline, Frames, JobName, KindName, Owner, Placement, Priority, Rule,
    RuleParams, SiteName, Size,
};
use idlegrid_api::{Format, HostState, JobState, Role};
use idlegrid_common::{Address, ByteSize, Hours, Invitation, JoinLink, decode_text};

const NOW_MS: u64 = 1_800_000_000_000;

pub fn read(bytes: &[u8]) {
    let text = &decode_text(bytes);
    assert!(!text.contains('\r'));
    macro_rules! read_as {
        ($($name:ty),*) => {$( reads_back::<$name>(text); )*};
    }
    read_as!(Address, Balancer, CostMap, Crop, Format, HostState, JobName, JobState, KindName);
    read_as!(Owner, Placement, Priority, Role, Rule, SiteName, Size);

    let servers = reads_back::<JoinLink>(text).map(|link| link.server).into_iter();
    for server in servers.chain(reads_back::<Invitation>(text).map(|link| link.server)) {
        assert_eq!(server.to_string().parse().ok(), Some(server));
    }
    if let Some(frames) = reads_back::<Frames>(text) {
        assert!(frames.count() > 0);
    }
    if let Some(deadline) = reads_back::<Deadline>(text) {
        assert_eq!(deadline.due_ms(NOW_MS), deadline.pinned(NOW_MS).due_ms(NOW_MS));
    }
    if let Ok(hours) = text.parse::<Hours>() {
        assert!(!hours.is_always());
        hours.contains("2027-01-03T23:59".parse().unwrap());
    }
    if let Ok(size @ ByteSize(bytes)) = text.parse() {
        // A size is converted to a double, and rounded up to one decimal place when printed.
        let ByteSize(printed) = size.to_string().parse().unwrap();
        assert!(bytes > 1 << 50 || (bytes..=bytes + bytes / 10).contains(&printed), "{size}");
    }
    let mut params = RuleParams::default();
    if params.set(text).is_ok() && Rule::ALL.into_iter().any(|rule| params.check(rule).is_ok()) {
        let json = serde_json::to_value(&params).unwrap();
        assert_eq!(serde_json::from_value::<RuleParams>(json).unwrap(), params);
    }
}

fn reads_back<T: FromStr + Display + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    let printed = value.to_string();
    let name = std::any::type_name::<T>();
    assert!(printed.parse().is_ok_and(|again: T| again == value), "{name}: {text:?}, {printed:?}");
    Some(value)
}
