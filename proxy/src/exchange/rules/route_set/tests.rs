use std::net::Ipv4Addr;

use rota_http::h1::Decoder;
use rota_http::{HeadLimits, RequestHead, RequestSource};
use rota_protocol::config::{self, Certificate, Config, PrivateKey};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::*;
use crate::net::tls::Certificates;
use crate::routing::FallThrough;
use crate::upstream::pool::Registry;

/// A route set with a listener for HTTP and one for HTTPS, and what its routes refer to.
struct Site {
    set: RouteSet,
    settings: Config,
    pools: Registry,
    certificates: Certificates,
}

impl Site {
    fn new() -> Self {
        let listeners =
            json!([{"name": "a", "port": 1}, {"name": "b", "port": 2, "protocol": "HTTPS"}]);
        Self {
            set: RouteSet::default(),
            settings: Config::read(&json!({"listeners": listeners})).unwrap(),
            pools: Registry::new(0),
            certificates: Certificates::default(),
        }
    }

    fn update(&mut self, change: &RouteChange) {
        let context = RouteContext {
            settings: &self.settings,
            pools: &self.pools,
            certificates: &self.certificates,
        };
        self.set.update(change, context);
    }

    fn splice(&mut self, removed: Range<usize>, added: &[Value]) {
        let texts = Vec::from_iter(added.iter().map(|route| to_raw_value(route).unwrap()));
        self.update(&RouteChange {
            removed,
            added: texts.iter().map(|text| &**text).collect(),
            ..RouteChange::default()
        });
    }

    fn set_pool(&mut self, name: &str, exists: bool) {
        let pool = exists.then(config::Pool::default);
        self.pools
            .apply_patch([(name.to_owned(), pool)].into(), BTreeMap::new());
        self.update(&RouteChange {
            pools: [name.to_owned()].into(),
            ..RouteChange::default()
        });
    }

    fn set_certificate(&mut self, name: &str, certificate: Option<Certificate>) {
        match certificate.clone() {
            Some(certificate) => self.settings.certificates.insert(name.into(), certificate),
            None => self.settings.certificates.remove(name),
        };
        let certificates = self
            .certificates
            .apply_patch([(name.to_owned(), certificate)].into());
        self.update(&RouteChange {
            certificates,
            ..RouteChange::default()
        });
    }

    /// Describes what each listener does with each request, and which certificate it presents.
    fn behaviour(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.set.metrics().keys().map(ToString::to_string));
        for tables in self.set.tables() {
            for host in ["a.test", "b.test", "c.test", "other"] {
                let key = tables.certificates.find(Some(host), |_, _| false);
                lines.push(format!("{host} {:?}", key.map(Arc::as_ptr)));
                for path in ["/", "/x", "/y/1"] {
                    let mut request = get(host, path);
                    let source =
                        RequestSource::of(&request, Ipv4Addr::LOCALHOST.into(), true, |_| false);
                    let rule = tables.rules.find(&mut request, FallThrough::Never).ok();
                    let outcome = rule.map(|rule| rule.explain(&mut request, source));
                    // A problem names the position that its route had when it was compiled.
                    let outcome = format!("{host}{path} {outcome:?}");
                    lines.extend(outcome.split("routes[").next().map(String::from));
                }
            }
        }
        lines
    }
}

fn get(host: &str, path: &str) -> RequestHead {
    let head = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let decoded = Decoder::request(&HeadLimits::LARGEST).decode_head(&mut head.as_str().into());
    decoded.unwrap().unwrap()
}

fn new_certificate() -> Certificate {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key);
    Certificate {
        chain: certificate.unwrap().pem(),
        key: PrivateKey(key.serialize_pem()),
    }
}

fn random_route(random: &mut fastrand::Rng) -> Value {
    let mut pick = |choices: Value| random.choice(choices.as_array().unwrap()).unwrap().clone();
    json!({
        "name": pick(json!(["r1", "r2", "r3", "r4", "r5", "r6"])),
        "hosts": pick(json!([[], ["a.test"], ["b.test", "a.test"], ["b.test"], ["*.test"]])),
        "listeners": pick(json!([[], [], ["a"], ["b"]])),
        "tls": pick(json!([null, {"certificate": "1"}, {"certificate": "2"}])),
        "rules": [{
            "match": pick(json!([{}, {"path": "/x"}, {"pathPrefix": "/y"}, {"pathRegex": "/y/.+"}])),
            "pools": [{"name": pick(json!(["1", "2"]))}],
        }],
    })
}

#[tokio::test]
async fn after_any_run_of_changes_the_tables_are_those_of_a_fresh_start() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut site = Site::new();
    let mut routes = Vec::new();
    for step in 0..1_000 {
        let name = ["1", "2"][random.usize(..2)];
        let exists = random.u8(..4) > 0;
        match random.u8(..12) {
            0 | 1 => site.set_pool(name, exists),
            2 | 3 => site.set_certificate(name, exists.then(new_certificate)),
            4 => {
                site.settings.listeners.reverse();
                site.update(&RouteChange::default());
            }
            _ => {
                let start = random.usize(..=routes.len());
                let end = random.usize(start..=routes.len());
                let mut added = routes[start..end].to_vec();
                added.retain(|_| random.u8(..4) > 0);
                added.extend((0..random.u8(..3)).map(|_| random_route(&mut random)));
                if random.bool() {
                    random.shuffle(&mut added);
                }
                site.splice(start..end, &added);
                routes.splice(start..end, added);
            }
        }
        let behaviour = site.behaviour();
        let changed = std::mem::take(&mut site.set);
        site.splice(0..0, &routes);
        assert_eq!(behaviour, site.behaviour(), "step {step}");
        site.set = changed;
    }
}

#[tokio::test]
async fn a_change_replaces_only_the_rules_that_it_concerns_and_listeners_share_them() {
    let route = |number: usize, name: &str| {
        let rules = json!([{"pools": [{"name": number.to_string()}]}]);
        json!({"name": name, "hosts": [format!("{number}.test")], "rules": rules})
    };
    let mut site = Site::new();
    for number in 0..100 {
        site.set_pool(&number.to_string(), true);
    }
    let mut routes = Vec::from_iter((0..100).map(|number| route(number, "old")));
    site.splice(0..0, &routes);
    let mut replaced_by = |change: &dyn Fn(&mut Site)| -> Vec<usize> {
        let before = site.set.tables.all[0].rules.clone();
        change(&mut site);
        let is_replaced = |number: &usize| {
            let tables = [
                &before,
                &site.set.tables.all[0].rules,
                &site.set.tables.all[1].rules,
            ];
            let [old, new, other] = tables.map(|table| {
                table
                    .find(&mut get(&format!("{number}.test"), "/"), FallThrough::Never)
                    .unwrap()
            });
            assert!(std::ptr::eq(new, other));
            !std::ptr::eq(old, new)
        };
        (0..100).filter(is_replaced).collect()
    };

    routes[7] = route(7, "new");
    assert_eq!(replaced_by(&|site| site.splice(7..8, &routes[7..8])), [7]);
    assert_eq!(replaced_by(&|site| site.set_pool("8", true)), [8]);
    routes[9] = route(9, "new");
    routes.insert(0, json!({"name": "first", "rules": []}));
    assert_eq!(replaced_by(&|site| site.splice(0..100, &routes)), [9]);
}
