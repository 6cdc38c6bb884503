//! The behaviour of each annotation that Rota serves, through `render`, the real proxy and curl.

mod access;
mod backends;
mod responses;
mod routing;
mod traffic;

use std::collections::BTreeMap;

use rota_operator::cli::crds::annotation_table;

const TESTS: [&str; 5] = [
    include_str!("access.rs"),
    include_str!("backends.rs"),
    include_str!("responses.rs"),
    include_str!("routing.rs"),
    include_str!("traffic.rs"),
];

#[test]
fn the_table_has_every_annotation_of_ingress_nginx_and_each_served_one_is_tested_here() {
    let table = annotation_table();
    let mut statuses = BTreeMap::new();
    for row in table.lines().skip(2) {
        let cells = Vec::from_iter(row.split(" | "));
        for name in cells[0].split('`').skip(1).step_by(2) {
            assert_eq!(statuses.insert(name, cells[1]), None, "{name}");
        }
    }
    let names = Vec::from_iter(include_str!("names.txt").lines().skip(1));
    let missing = Vec::from_iter(names.iter().filter(|name| !statuses.contains_key(*name)));
    assert_eq!((names.len(), missing), (136, vec![]));
    let accepted = names
        .iter()
        .filter(|name| !statuses[*name].starts_with("refused"));
    assert!(accepted.count() >= 110);

    statuses.retain(|name, status| {
        *status == "served"
            && !TESTS
                .iter()
                .any(|test| test.contains(&format!("\"{name}\"")))
    });
    assert!(statuses.is_empty(), "without a test: {statuses:?}");
}
