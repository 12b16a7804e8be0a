//! Common regions and sizes, for planning without Azure. It knows what a size is, but not where it
//! is sold or to whom, so every size counts as available in every zone.

use std::collections::BTreeSet;

use capz_api::infrastructure::Architecture;

use super::{Catalogue, Size, region_name};

const WITH_ZONES: &str = "australiaeast brazilsouth canadacentral centralindia centralus \
    chinanorth3 eastasia eastus eastus2 francecentral germanywestcentral israelcentral italynorth \
    japaneast koreacentral mexicocentral newzealandnorth northeurope norwayeast polandcentral \
    qatarcentral southafricanorth southcentralus southeastasia spaincentral swedencentral \
    switzerlandnorth uaenorth uksouth usgovvirginia westeurope westus2 westus3";
const WITHOUT_ZONES: &str = "australiacentral australiasoutheast canadaeast chinaeast2 chinanorth2 \
    koreasouth northcentralus southindia ukwest usgovarizona usgovtexas westcentralus westus";

const ACCELERATED: u8 = 1;
const EPHEMERAL: u8 = 2;
const ARM: u8 = 4;
const CONFIDENTIAL: u8 = 8;

const UP_TO_64: &[u64] = &[2, 4, 8, 16, 32, 48, 64];
const UP_TO_48: &[u64] = &[2, 4, 8, 16, 32, 48];

/// Series whose `#` is the number of CPUs: the numbers, GiB for each CPU, and features. Numbers
/// whose memory departs from the series' ratio are left out.
const SERIES: &[(&str, &[u64], f64, u8)] = &[
    ("B#s", &[1], 1.0, EPHEMERAL),
    ("B#s", &[2], 2.0, EPHEMERAL),
    ("B#ms", &[2, 4, 8], 4.0, EPHEMERAL),
    ("B#s_v2", &[2, 4, 8, 16, 32], 4.0, ACCELERATED),
    ("D#s_v3", UP_TO_64, 4.0, ACCELERATED | EPHEMERAL),
    ("D#s_v4", UP_TO_64, 4.0, ACCELERATED),
    ("D#ds_v4", UP_TO_64, 4.0, ACCELERATED | EPHEMERAL),
    ("D#as_v4", UP_TO_64, 4.0, ACCELERATED | EPHEMERAL),
    ("D#s_v5", UP_TO_64, 4.0, ACCELERATED),
    ("D#ds_v5", UP_TO_64, 4.0, ACCELERATED | EPHEMERAL),
    ("D#as_v5", UP_TO_64, 4.0, ACCELERATED),
    ("D#ads_v5", UP_TO_64, 4.0, ACCELERATED | EPHEMERAL),
    ("D#ps_v5", UP_TO_48, 4.0, ACCELERATED | ARM),
    ("D#pds_v5", UP_TO_48, 4.0, ACCELERATED | EPHEMERAL | ARM),
    ("D#s_v6", UP_TO_64, 4.0, ACCELERATED),
    ("D#ds_v6", UP_TO_64, 4.0, ACCELERATED | EPHEMERAL),
    ("DC#as_v5", UP_TO_64, 4.0, CONFIDENTIAL),
    ("DC#ads_v5", UP_TO_64, 4.0, CONFIDENTIAL | EPHEMERAL),
    ("E#s_v3", UP_TO_48, 8.0, ACCELERATED | EPHEMERAL),
    ("E#s_v5", UP_TO_64, 8.0, ACCELERATED),
    ("E#ds_v5", UP_TO_64, 8.0, ACCELERATED | EPHEMERAL),
    ("E#as_v5", UP_TO_64, 8.0, ACCELERATED),
    ("F#s_v2", UP_TO_64, 2.0, ACCELERATED | EPHEMERAL),
];

/// Other sizes: CPUs, GiB and GPUs. All have accelerated networking and room for an ephemeral disk.
const SINGLES: &[(&str, u64, f64, u64)] = &[
    ("DS2_v2", 2, 7.0, 0),
    ("DS3_v2", 4, 14.0, 0),
    ("DS4_v2", 8, 28.0, 0),
    ("NC4as_T4_v3", 4, 28.0, 1),
    ("NC8as_T4_v3", 8, 56.0, 1),
    ("NC16as_T4_v3", 16, 110.0, 1),
    ("NC64as_T4_v3", 64, 440.0, 4),
    ("NC24ads_A100_v4", 24, 220.0, 1),
];

impl Catalogue {
    /// The bundled catalogue of a region, if it is a known one.
    pub fn bundled(region: &str) -> Option<Self> {
        let region = region_name(region);
        let lists = |regions: &str| regions.split(' ').any(|name| name == region);
        let zones: &[&str] = match (lists(WITH_ZONES), lists(WITHOUT_ZONES)) {
            (true, _) => &["1", "2", "3"],
            (_, true) => &[],
            _ => return None,
        };
        let zones = BTreeSet::from_iter(zones.iter().map(|zone| (*zone).to_owned()));
        let size = |name: &str, cpus, memory_gib, gpus, features: u8| Size {
            name: format!("Standard_{name}"),
            cpus,
            memory_gib,
            gpus,
            architecture: match features & ARM {
                0 => Architecture::Amd64,
                _ => Architecture::Arm64,
            },
            accelerated_networking: features & ACCELERATED != 0,
            ephemeral_os_disk: features & EPHEMERAL != 0,
            encryption_at_host: true,
            confidential: features & CONFIDENTIAL != 0,
            trusted_launch: features & ARM == 0,
            zones: zones.clone(),
            ultra_zones: zones.iter().cloned().chain([String::new()]).collect(),
            ..Size::default()
        };
        let series = SERIES.iter().flat_map(|&(name, numbers, gib, features)| {
            numbers.iter().map(move |&cpus| {
                let name = name.replace('#', &cpus.to_string());
                size(&name, cpus, cpus as f64 * gib, 0, features)
            })
        });
        let singles = SINGLES
            .iter()
            .map(|&(name, cpus, gib, gpus)| size(name, cpus, gib, gpus, ACCELERATED | EPHEMERAL));
        let sizes = series.chain(singles);
        Some(Self {
            sizes: sizes.map(|size| (size.name.to_lowercase(), size)).collect(),
            // Every region has two. Some have three.
            fault_domains: Some(2),
            region,
        })
    }
}
