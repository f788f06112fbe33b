//! What resctrl offers, as `doctor` shows it.

use anyhow::Result;
use serde::Serialize;

use super::Ability;
use crate::linux::resctrl::{Bandwidth, Hardware, Offer, Resctrl};

#[derive(Serialize)]
pub struct CacheReport {
    root: String,
    /// `None` without control of the L3 cache.
    hardware: Option<Hardware>,
    /// What corun may use of it. Either this or `reason` is `None`.
    offer: Option<Offer>,
    reason: Option<String>,
}

impl CacheReport {
    pub fn new(resctrl: &Resctrl, offer: Result<Offer>) -> Self {
        Self {
            root: resctrl.root().display().to_string(),
            hardware: resctrl.hardware().ok(),
            reason: offer.as_ref().err().map(|reason| format!("{reason:#}")),
            offer: offer.ok(),
        }
    }

    pub(super) fn ability(&self) -> Ability {
        let detail = match &self.offer {
            Some(Offer { control, .. }) => format!(
                "{} ways and {} classes for jobs, in {}; check with --test-cache",
                control.ways, control.classes, self.root
            ),
            None => self.reason.clone().unwrap_or_default(),
        };
        let cost = "only cores are split, so one job can push another's data out of the cache";
        Ability::new("resctrl", self.offer.is_some(), detail, cost)
    }

    pub fn describe_hardware(&self) -> Option<String> {
        let hardware = self.hardware.as_ref()?;
        let Hardware { ways, least_ways, device_ways, classes, .. } = hardware;
        let sizes = format!(
            "{ways} ways ({device_ways} shared with devices, at least {least_ways} in a mask), {classes} classes"
        );
        let features = [
            hardware.sparse_masks.then_some("sparse masks"),
            (hardware.resources.len() > 1).then_some("code and data masks"),
            hardware.bandwidth_control.map(|unit| match unit {
                Bandwidth::Percent => "bandwidth limits in percent",
                Bandwidth::Absolute => "absolute bandwidth limits",
            }),
            hardware.counts_occupancy.then_some("occupancy counters"),
            hardware.counts_traffic.then_some("traffic counters"),
        ];
        Some(features.into_iter().flatten().fold(sizes, |text, feature| text + ", " + feature))
    }
}
