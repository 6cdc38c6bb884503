use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cidr, Forward, RouteProtocol, sparse};
use crate::decode::FieldError;
use crate::units::{BoundedDuration, Count, KI, MI, Port, Size, Timeout};

/// A port that accepts client connections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    #[serde(default)]
    pub protocol: ListenerProtocol,
    pub port: Port,
    /// How long a client connection may be idle: between requests, or while a body is sent or read.
    #[serde(default = "Listener::default_idle_timeout")]
    pub idle_timeout: Timeout,
    #[serde(default, with = "sparse", skip_serializing_if = "sparse::is_default")]
    pub header_buffers: HeaderBuffers,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forward: Option<Forward>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<ProxyProtocol>,
    /// A key of the config's `certificates`. It is served to a client that sends no SNI, or that
    /// asks for a host without a certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_certificate: Option<String>,
    /// Whether this is a port of a Gateway. It then takes only the routes that are a
    /// [`GatewayPart`](super::GatewayPart), and is left out if its port cannot be bound.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub gateway: bool,
}

impl Listener {
    pub const fn default_idle_timeout() -> Timeout {
        BoundedDuration::seconds(75)
    }

    /// Whether a route of this protocol can be attached to the listener. `is_of_gateway` says
    /// whether the route is part of a Gateway.
    pub fn takes(&self, route: RouteProtocol, is_of_gateway: bool) -> bool {
        if self.gateway != is_of_gateway {
            return false;
        }
        match self.protocol {
            ListenerProtocol::Http | ListenerProtocol::Https => route != RouteProtocol::Tcp,
            ListenerProtocol::Tcp => route == RouteProtocol::Tcp,
            ListenerProtocol::ForwardProxy => false,
        }
    }

    pub fn check(&self) -> Result<(), FieldError> {
        if self.forward.is_some() != (self.protocol == ListenerProtocol::ForwardProxy) {
            return Err(FieldError::new(
                "forward",
                "set it if and only if the protocol is ForwardProxy",
            ));
        }
        if self.default_certificate.is_some() && self.protocol != ListenerProtocol::Https {
            return Err(FieldError::new(
                "defaultCertificate",
                "set it only if the protocol is HTTPS",
            ));
        }
        if self
            .proxy_protocol
            .as_ref()
            .is_some_and(|settings| settings.from.is_empty())
        {
            return Err(FieldError::new(
                "proxyProtocol.from",
                "name at least one range",
            ));
        }
        if let Some(forward) = &self.forward {
            forward.check().map_err(|error| error.within("forward"))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ListenerProtocol {
    #[default]
    #[serde(rename = "HTTP")]
    Http,
    #[serde(rename = "HTTPS")]
    Https,
    ForwardProxy,
    #[serde(rename = "TCP")]
    Tcp,
}

/// Requires every connection to begin with a PROXY protocol header, of version 1 or 2. The address
/// in that header is used as the client's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProxyProtocol {
    /// CIDR ranges of the load balancers. A connection from anywhere else is closed.
    #[schemars(length(min = 1, max = 1024))]
    pub from: Vec<Cidr>,
}

/// Limits on the size of a request or response head: its first line and its headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HeaderBuffers {
    /// The size of the first read buffer of a request, like nginx's client_header_buffer_size.
    pub initial_size: Size<128, { 16 * MI }>,
    pub large_buffers: LargeBuffers,
    /// How a request head is counted against the buffers. With Packed, it may take initialSize +
    /// count * size bytes in total, whatever the order of its lines, and a larger head gets a 431.
    /// With Nginx, it is accepted or rejected exactly as nginx would with the same three numbers,
    /// and a rejected head gets nginx's 400.
    pub accounting: Accounting,
    /// The maximum number of header lines in a request. A request with more gets a 431.
    pub max_fields: Count<1, 32_768>,
    /// The time allowed for a whole request head, from its first byte. A slower request gets a 408.
    pub read_timeout: Timeout,
    /// The largest response head that a backend may send. If it is larger, the client gets a 502.
    pub max_response_head_size: Size<KI, { 16 * MI }>,
}

impl Default for HeaderBuffers {
    fn default() -> Self {
        Self {
            initial_size: Size::new(10 * KI),
            large_buffers: LargeBuffers::default(),
            accounting: Accounting::Packed,
            max_fields: Count::new(1000),
            read_timeout: BoundedDuration::seconds(60),
            max_response_head_size: Size::new(128 * KI),
        }
    }
}

/// Extra buffers for larger heads, like nginx's large_client_header_buffers. They are allocated on
/// demand and released after the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LargeBuffers {
    /// How many large buffers one head may take.
    pub count: Count<1, 128>,
    /// The size of each large buffer. A longer request line gets a 414, and a longer header line
    /// gets a 431.
    pub size: Size<128, { 16 * MI }>,
}

impl Default for LargeBuffers {
    fn default() -> Self {
        Self {
            count: Count::new(8),
            size: Size::new(16 * KI),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Accounting {
    Packed,
    Nginx,
}
