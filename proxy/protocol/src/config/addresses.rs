use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A range of addresses, such as `10.0.0.0/8` or `fd00::/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Cidr(pub IpNet);

impl TryFrom<String> for Cidr {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a CIDR range, such as 10.0.0.0/8 or 10.1.2.3/32"))
    }
}

impl JsonSchema for Cidr {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Cidr".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "cidr", "maxLength": 64})
    }
}

/// Where pools may dial. The longest matching range decides, and deny wins a tie. Loopback and link-local addresses
/// are refused unless they are allowed here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendAddresses {
    /// CIDR ranges that pools may dial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub allow: Vec<Cidr>,
    /// CIDR ranges that pools may not dial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub deny: Vec<Cidr>,
}

impl BackendAddresses {
    /// Says why `address` may not be dialled, if it may not.
    pub fn check(&self, address: IpAddr) -> Result<(), &'static str> {
        let address = address.to_canonical();
        let longest = |ranges: &[Cidr]| {
            ranges.iter().filter(|range| range.0.contains(&address)).map(|range| range.0.prefix_len()).max()
        };
        // The built-in refusals count as ranges of their own, so that allowing 0.0.0.0/0 does not open them.
        let built_in = match address {
            _ if address.is_unspecified() => return Err("it is no host's address"),
            IpAddr::V4(v4) if v4.is_loopback() => Some(8),
            IpAddr::V4(v4) if v4.is_link_local() => Some(16),
            IpAddr::V6(v6) if v6.is_loopback() => Some(128),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Some(10),
            _ => None,
        };
        let (allowed, denied) = (longest(&self.allow), longest(&self.deny));
        if denied.is_some() && denied >= allowed {
            Err("the fleet's backendAddresses.deny covers it")
        } else if built_in > allowed {
            Err("a loopback or link-local address needs a range of its own in the fleet's backendAddresses.allow")
        } else {
            Ok(())
        }
    }
}
