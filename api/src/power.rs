//! Power: what the grid draws and may draw, and what that comes to.

use std::collections::BTreeMap;
use std::fmt;

use idlegrid_common::protocol::Source;
use idlegrid_common::words;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::SiteName;
use crate::{Expected, given};

/// The most that a grid or a site may draw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Cap {
    /// At all times but those in `hours`; with null, any amount.
    #[schema(minimum = 0, maximum = 1e12)]
    pub watts: Option<f64>,
    /// Where several apply, the lowest does.
    #[schema(max_items = 48)]
    pub hours: Vec<TimedCap>,
}

/// A cap for some hours of the week.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TimedCap {
    /// By the server's clock.
    #[schema(example = "mon-fri 08:00-18:00", max_length = 100)]
    pub when: String,
    /// The most that may be drawn then.
    #[schema(minimum = 0, maximum = 1e12)]
    pub watts: f64,
}

/// What an admin sets about power. What is left out is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PowerSettings {
    /// The cap of the whole grid.
    pub cap: Cap,
    /// The caps of up to 1,000 sites, by their names.
    pub sites: BTreeMap<SiteName, Cap>,
    /// What a kWh costs.
    #[schema(minimum = 0, maximum = 1e12)]
    pub price: Option<f64>,
    /// In what.
    #[schema(max_length = 10)]
    pub currency: String,
    /// The grams of CO2 that a kWh causes.
    #[schema(minimum = 0, maximum = 1e12)]
    pub co2: Option<f64>,
}

/// A change of some of the power settings. What is left out stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PowerChange {
    /// The cap of the whole grid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap: Option<Cap>,
    /// The caps of some sites. An empty one lifts a site's caps. A host or a join link must have each site.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<SiteName, Cap>,
    /// What a kWh costs.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1e12)]
    pub price: Option<Option<f64>>,
    /// In what.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 10)]
    pub currency: Option<String>,
    /// The grams of CO2 that a kWh causes.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1e12)]
    pub co2: Option<Option<f64>>,
    /// The values that the caller last saw.
    #[serde(skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
}

impl PowerSettings {
    /// These settings after a change.
    pub fn with(mut self, change: PowerChange) -> Self {
        self.sites.extend(change.sites);
        self.sites.retain(|_, cap| *cap != Cap::default());
        Self {
            cap: change.cap.unwrap_or(self.cap),
            sites: self.sites,
            price: change.price.unwrap_or(self.price),
            currency: change.currency.unwrap_or(self.currency),
            co2: change.co2.unwrap_or(self.co2),
        }
    }
}

/// Energy that was drawn for the grid, at the admin's present rates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Energy {
    /// How much.
    pub kwh: f64,
    /// That total, split by whether it is measured, declared or estimated.
    pub sources: BTreeMap<Source, f64>,
    /// What it cost.
    pub cost: Option<f64>,
    /// In what.
    pub currency: String,
    /// The kilograms of CO2 that it caused.
    pub co2_kg: Option<f64>,
}

impl Energy {
    /// Fills in what it comes to.
    pub fn priced(self, rates: &PowerSettings) -> Self {
        Self {
            cost: rates.price.map(|price| price * self.kwh),
            currency: rates.currency.clone(),
            co2_kg: rates.co2.map(|grams| grams * self.kwh / 1e3),
            ..self
        }
    }

    /// Both together, to be priced again.
    pub fn plus(mut self, more: &Self) -> Self {
        more.sources
            .iter()
            .for_each(|(&source, kwh)| *self.sources.entry(source).or_default() += kwh);
        Self { kwh: self.kwh + more.kwh, ..self }
    }

    /// How much, and how that is known.
    pub fn amount(&self) -> String {
        match self.kwh {
            0.0 => "0 Wh".into(),
            kwh => format!("{} ({})", words::energy(kwh), sources(&self.sources)),
        }
    }
}

impl fmt::Display for Energy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.amount())?;
        if let Some(cost) = self.cost {
            write!(
                f,
                ", {}",
                format!("costing {} {}", words::rough(cost), self.currency).trim_end()
            )?;
        }
        self.co2_kg.map_or(Ok(()), |kg| write!(f, ", {} of CO2", words::mass(kg)))
    }
}

/// How a sum is known, in words.
pub fn sources(parts: &BTreeMap<Source, f64>) -> String {
    let all: f64 = parts.values().sum();
    let named = parts.iter().map(|(source, part)| match parts.len() {
        1 => source.to_string(),
        _ => format!("{:.0} % {source}", 100.0 * part / all),
    });
    named.collect::<Vec<_>>().join(", ")
}

/// How a job stands to its deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Prospect {
    /// It runs on the most efficient devices, and should end shortly before; or it has ended in time.
    OnTime,
    /// It has little to spare, and runs flat out.
    Tight,
    /// It cannot end in time on the devices that are available, and runs flat out; or the time has passed.
    Late,
    /// No device works on it or has been measured on it yet, or it is paused, failed or cancelled.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A job's deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Due {
    /// As it was given.
    pub asked: String,
    /// When it is, in milliseconds since 1970 (UTC).
    pub at_ms: u64,
    /// How the job stands to it.
    pub prospect: Prospect,
    /// The same in words.
    #[serde(default)]
    pub outlook: String,
}

/// What some hosts draw for the grid, and may draw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Load {
    /// Over the latest ten seconds that devices have reported on.
    pub watts: f64,
    /// That total, split by whether it is measured, declared or estimated.
    pub sources: BTreeMap<Source, f64>,
    /// The cap that holds now.
    pub cap: Option<f64>,
    /// For the first 12 sites that have a cap and have drawn anything lately: the last ten minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent: Option<RecentPower>,
}

/// What a site has drawn since the server started, over the last ten minutes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RecentPower {
    /// When the first of `watts` begins, in milliseconds since 1970 (UTC).
    pub start_ms: u64,
    /// How long each lasts.
    pub step_ms: u64,
    /// The mean of each step, oldest first.
    pub watts: Vec<f64>,
}

/// The grid's power.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PowerStatus {
    /// The load of all hosts.
    pub grid: Load,
    /// The load of each site that has a cap, a host or a join link.
    pub sites: BTreeMap<SiteName, Load>,
    /// The watts that the scheduler plans for, while there is a cap or a deadline.
    pub budget: Option<f64>,
    /// When the first of `history` begins, in milliseconds since 1970 (UTC).
    pub start_ms: u64,
    /// How long each lasts.
    pub step_ms: u64,
    /// Oldest first.
    pub history: Vec<PowerPoint>,
    /// All that was drawn in that time.
    pub energy: Energy,
}

/// The grid's mean power over a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PowerPoint {
    /// What was drawn.
    pub watts: f64,
    /// The budget, while there was one.
    pub budget: Option<f64>,
    /// The grid's cap at that time, in watts.
    pub cap: Option<f64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_says_how_it_is_known_and_what_it_comes_to() {
        let sources = [(Source::Measured, 0.3), (Source::Estimated, 0.1)].into();
        let energy = Energy { kwh: 0.4, sources, ..Energy::default() };
        let rates = PowerSettings {
            price: Some(0.25),
            currency: "EUR".into(),
            co2: Some(380.0),
            ..Default::default()
        };
        assert_eq!(
            energy.priced(&rates).to_string(),
            "400 Wh (75 % measured, 25 % estimated), costing 0.100 EUR, 152 g of CO2"
        );
    }
}
