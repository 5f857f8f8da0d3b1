//! `idlegrid power`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use idlegrid_api::spec::SiteName;
use idlegrid_api::{Cap, Load, PowerChange, PowerSettings, PowerStatus, TimedCap, sources};
use idlegrid_client::rest::{Client, Method};
use idlegrid_common::Hours;
use idlegrid_console::{Outcome, UsageError};
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::{listing, printable};
use serde_json::json;

const DAY_SECONDS: u32 = 24 * 3600;

#[derive(Args)]
pub struct Power {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Set or lift the cap of the grid, or of a site
    Cap {
        /// Such as 800, 800W or 2kW; or none
        #[arg(value_parser = parse_watts)]
        watts: NumberOrNone,
        /// The site, as its join link names it [default: the whole grid]
        #[arg(long, value_name = "NAME")]
        site: Option<SiteName>,
        /// Only in these hours of the server's clock, such as "mon-fri 08:00-18:00"
        #[arg(long, value_name = "WHEN", value_parser = parse_hours)]
        hours: Option<String>,
    },
    /// Set the price of energy, and the CO2 that it causes
    Rates {
        /// What a kWh costs; or none
        #[arg(long, value_name = "AMOUNT", value_parser = parse_number)]
        price: Option<NumberOrNone>,
        /// The price's currency, such as EUR
        #[arg(long, value_name = "NAME")]
        currency: Option<String>,
        /// The grams of CO2 that a kWh causes; or none
        #[arg(long, value_name = "GRAMS", value_parser = parse_number)]
        co2: Option<NumberOrNone>,
    },
}

/// A number, or `none`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct NumberOrNone(Option<f64>);

fn parse_number(text: &str) -> Result<NumberOrNone, &'static str> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(NumberOrNone(None));
    }
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.map(|it| NumberOrNone(Some(it))).ok_or("expected a number from 0, such as 0.28; or none")
}

fn parse_watts(text: &str) -> Result<NumberOrNone, &'static str> {
    let text = text.trim().trim_end_matches(['W', 'w']);
    // Lower-case `m` is not accepted, since it would mean milliwatts.
    let (number, scale) = [("k", 1e3), ("K", 1e3), ("M", 1e6), ("", 1.0)]
        .into_iter()
        .find_map(|(prefix, scale)| Some((text.strip_suffix(prefix)?, scale)))
        .unwrap_or((text, 1.0));
    let NumberOrNone(number) =
        parse_number(number).or(Err("expected watts, such as 800, 800W or 2kW; or none"))?;
    Ok(NumberOrNone(number.map(|number| number * scale)))
}

fn parse_hours(text: &str) -> Result<String, String> {
    text.parse::<Hours>().map(|_| text.trim().to_owned())
}

impl Power {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        let Some(action) = self.action else { return show(&client).await };
        let change = match action {
            Action::Cap { watts: NumberOrNone(watts), site, hours } => {
                change_of_cap(client.get("power/settings").await?, site, hours, watts)
            }
            Action::Rates { price, currency, co2 } => {
                let is_any = price.or(co2).is_some() || currency.is_some();
                ensure!(is_any, UsageError("give --price, --currency or --co2".into()));
                let price = price.map(|it| it.0);
                let co2 = co2.map(|it| it.0);
                PowerChange { price, currency, co2, ..PowerChange::default() }
            }
        };
        let settings: PowerSettings = client.send(Method::PATCH, "power/settings", &change).await?;
        Ok(Outcome { text: describe(&settings), json: json!({"settings": settings}) })
    }
}

/// The change that sets or lifts one cap, unless somebody else has changed that site's or the grid's meanwhile.
fn change_of_cap(
    present: PowerSettings,
    site: Option<SiteName>,
    hours: Option<String>,
    watts: Option<f64>,
) -> PowerChange {
    let old = site.as_ref().map_or(Some(&present.cap), |site| present.sites.get(site));
    let mut cap = old.cloned().unwrap_or_default();
    match hours {
        None => cap.watts = watts,
        Some(when) => {
            cap.hours.retain(|timed| timed.when.parse::<Hours>() != when.parse());
            cap.hours.extend(watts.map(|watts| TimedCap { when, watts }));
        }
    }
    let mut change = PowerChange::default();
    match site {
        Some(site) => {
            change.expect.0.insert("sites".into(), json!({site.to_string(): old}));
            change.sites.insert(site, cap);
        }
        None => {
            change.expect.0.insert("cap".into(), json!(old));
            change.cap = Some(cap);
        }
    }
    change
}

async fn show(client: &Client) -> Result<Outcome> {
    let status: PowerStatus = client.get(&format!("power?seconds={DAY_SECONDS}")).await?;
    // Only an admin may read the settings, so others see the rest without them.
    let settings: Option<PowerSettings> = client.get("power/settings").await.ok();
    let row = |name: String, load: &Load| {
        let cap = load.cap.map_or("-".into(), |watts| format!("{watts:.0} W"));
        [name, format!("{:.0} W", load.watts), cap, sources(&load.sources)]
    };
    let sites = status.sites.iter().map(|(site, load)| row(format!("site {site}"), load));
    let rows = [row("the grid".into(), &status.grid)].into_iter().chain(sites);
    let mut lines = vec![listing(["", "power", "cap", "known as"], rows, ""), String::new()];
    lines.extend(status.budget.map(|watts| format!("The budget is {watts:.0} W.")));
    lines.push(printable(&format!("In the last day: {}.", status.energy)));
    lines.extend(settings.as_ref().map(describe));
    Ok(Outcome { text: lines.join("\n"), json: json!({"power": status, "settings": settings}) })
}

fn describe(settings: &PowerSettings) -> String {
    let line = |name: String, cap: &Cap| {
        let timed = cap.hours.iter().map(|timed| format!("{} W in {}", timed.watts, timed.when));
        let otherwise = if cap.hours.is_empty() { "" } else { "otherwise " };
        let usual = cap.watts.map_or("none".into(), |watts| format!("{watts} W"));
        format!(
            "The cap of {name}: {}.",
            timed.chain([format!("{otherwise}{usual}")]).collect::<Vec<_>>().join("; ")
        )
    };
    let mut lines = vec![line("the grid".into(), &settings.cap)];
    lines.extend(settings.sites.iter().map(|(site, cap)| line(format!("the site {site}"), cap)));
    lines.extend(settings.price.map(|price| {
        format!("A kWh costs {}.", format!("{price} {}", settings.currency).trim_end())
    }));
    lines.extend(settings.co2.map(|grams| format!("A kWh causes {grams} g of CO2.")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watts_read_as_people_write_them() {
        for (text, expected) in
            [("800", 800.0), ("800 W", 800.0), ("2kW", 2e3), ("1.5 KW", 1500.0), ("0", 0.0)]
        {
            assert_eq!(parse_watts(text), Ok(NumberOrNone(Some(expected))));
        }
        assert_eq!(parse_watts("None"), Ok(NumberOrNone(None)));
        assert!(
            ["", "-1", "2kWh", "5mW", "inf", "NaN"].iter().all(|text| parse_watts(text).is_err())
        );
    }
}
