//! Checks that the formats of release 0.1.0 can still be read.

use rota_protocol::config::Config;
use rota_protocol::control::{Crash, Status, Traffic};
use rota_protocol::inspect::{self, Explanation, Pools};
use rota_protocol::{decode, yaml};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::config::FileReader;
use super::upgrade::Handoff;
use crate::ipc::{ToSupervisor, ToWorker};
use crate::os::state::Record;

fn document(file: &[u8]) -> Value {
    yaml::documents(file).unwrap().remove(0)
}

fn assert_readable<T: DeserializeOwned>(value: &Value) {
    assert_eq!(decode::strict::<T>(value).err(), None);
}

#[test]
fn a_config_of_version_1_is_read_in_full() {
    let folder = tempfile::tempdir().unwrap();
    let generated = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let pem = generated.cert.pem() + &generated.signing_key.serialize_pem();
    std::fs::write(folder.path().join("tls.pem"), pem).unwrap();
    for sample in [
        include_str!("../../tests/released/v1/config.yaml"),
        include_str!("../../tests/released/v1/filters.yaml"),
    ] {
        std::fs::write(folder.path().join("config"), sample).unwrap();
        let config = FileReader::default()
            .read(&folder.path().join("config"))
            .unwrap()
            .config;
        let whole = Config::read(&serde_json::to_value(&config).unwrap()).unwrap();
        assert_eq!(Config::read_lenient(&config).unwrap(), (whole, Vec::new()));
    }
}

#[test]
fn every_field_that_the_first_release_stores_or_sends_is_still_understood() {
    let messages = document(include_bytes!("../../tests/released/v1/messages.yaml"));
    assert_readable::<Record>(&messages["record"]);
    assert_readable::<Vec<ToWorker>>(&messages["orders"]);
    assert_readable::<Vec<ToSupervisor>>(&messages["reports"]);
    assert_readable::<Handoff>(&messages["handoff"]);
    assert_readable::<Status>(&messages["status"]);
}

#[test]
fn the_queries_of_the_first_release_and_their_results_are_still_understood() {
    let messages = document(include_bytes!("../../tests/released/v1/inquiries.yaml"));
    assert_readable::<Vec<ToWorker>>(&messages["orders"]);
    assert_readable::<Vec<ToSupervisor>>(&messages["reports"]);
    assert_readable::<Crash>(&messages["crash"]);
    assert_readable::<Traffic>(&messages["traffic"]);
    assert_readable::<inspect::Memory>(&messages["memory"]);
    assert_readable::<Pools>(&messages["pools"]);
    assert_readable::<Vec<Result<Explanation, String>>>(&messages["explanations"]);
}

/// The first release has to read what this one writes, after a rollback and in a held upgrade.
#[test]
fn messages_and_the_handoff_are_written_with_the_names_of_the_first_release() {
    fn round_trip<T: DeserializeOwned + serde::Serialize>(value: &Value) -> Value {
        serde_json::to_value(decode::strict::<T>(value).unwrap()).unwrap()
    }
    let mut messages = document(include_bytes!("../../tests/released/v1/messages.yaml"));
    messages["handoff"]["memory"]["lastCrash"] = Value::Null;
    let [orders, reports, handoff] = ["orders", "reports", "handoff"].map(|key| &messages[key]);
    assert_eq!(round_trip::<Vec<ToWorker>>(orders), *orders);
    assert_eq!(round_trip::<Vec<ToSupervisor>>(reports), *reports);
    assert_eq!(round_trip::<Handoff>(handoff), *handoff);
}
