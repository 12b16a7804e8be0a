//! The pod and service ranges, which an AKS cluster takes from its Cluster.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::ControlPlaneSpec;
use crate::Fault;
use crate::cluster_api::Cluster;

/// The last octet of the DNS service's address.
pub(crate) const DNS_HOST: u8 = 10;

/// The addresses inside a cluster. AKS chooses those that are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterRanges {
    pub pods: Option<Ipv4Net>,
    pub services: Option<Ipv4Net>,
    pub dns: Option<Ipv4Addr>,
}

impl ClusterRanges {
    /// Reads and validates the ranges. Both admission and the planner call this, since either object
    /// may be written first.
    pub fn of(cluster: &Cluster, spec: &ControlPlaneSpec) -> Result<Self, Vec<Fault>> {
        let pods = only_range(cluster, "pods", cluster.pod_cidrs());
        let services = only_range(cluster, "services", cluster.service_cidrs());
        let dns = match services {
            Ok(services) => dns_address(spec, services),
            Err(_) => Ok(None),
        };
        match (pods, services, dns) {
            (Ok(pods), Ok(services), Ok(dns)) => Ok(Self {
                pods,
                services,
                dns,
            }),
            (pods, services, dns) => Err([pods.err(), services.err(), dns.err()]
                .into_iter()
                .flatten()
                .collect()),
        }
    }
}

/// A fault in a range of the Cluster, as reported on its control plane.
pub(crate) fn range_fault(cluster: &Cluster, which: &str, problem: &str, remedy: &str) -> Fault {
    let field = format!("spec.clusterNetwork.{which}.cidrBlocks");
    let problem = format!("{field} of Cluster {} {problem}", cluster.name());
    Fault::new("", problem, remedy)
}

fn only_range(cluster: &Cluster, which: &str, blocks: &[String]) -> Result<Option<Ipv4Net>, Fault> {
    match blocks {
        [] => Ok(None),
        [block] => block.parse().map(Some).map_err(|_| {
            let problem = format!("holds {block:?}, which is not an IPv4 range");
            range_fault(cluster, which, &problem, "write it like 192.168.0.0/16")
        }),
        _ => {
            let problem = "has more than one range";
            let remedy = "keep one, as AKS supports only one";
            Err(range_fault(cluster, which, problem, remedy))
        }
    }
}

/// The DNS service's address: `dnsServiceIP`, or its default in the service range.
fn dns_address(
    spec: &ControlPlaneSpec,
    services: Option<Ipv4Net>,
) -> Result<Option<Ipv4Addr>, Fault> {
    let refuse = |problem: String, remedy: &str| Fault::new("spec.dnsServiceIP", problem, remedy);
    let given = spec.dns_service_ip.as_deref().filter(|ip| !ip.is_empty());
    let (address, range) = match (given, services) {
        (None, None) => return Ok(None),
        (Some(_), None) => {
            return Err(refuse(
                "needs a service range".into(),
                "set spec.clusterNetwork.services.cidrBlocks of the Cluster, or remove this field",
            ));
        }
        (Some(given), Some(range)) => (given.parse().ok(), range),
        (None, Some(range)) => {
            let [a, b, c, _] = range.addr().octets();
            // The upper half of a /24 has no .10, so there it is the tenth address.
            let usual = Some(Ipv4Addr::new(a, b, c, DNS_HOST)).filter(|ip| range.contains(ip));
            let tenth = range.hosts().nth(usize::from(DNS_HOST) - 1);
            (usual.or(tenth), range)
        }
    };
    match address {
        Some(address) if range.contains(&address) => Ok(Some(address)),
        _ => Err(refuse(
            format!("must lie inside the Cluster's service range {range}"),
            "choose an address in that range that ends in .10, or widen the range",
        )),
    }
}
