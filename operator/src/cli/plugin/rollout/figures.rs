//! Shows the comparison of a rollout: the figures of old workers beside those of new ones.

use crate::cli::plugin::output::table_with_header;
use crate::resources::Rollout;

/// Returns a table, or no lines if nothing has been compared.
pub fn table(rollout: &Rollout) -> Vec<String> {
    let comparison = &rollout.comparison;
    if comparison.figures.is_empty() {
        return Vec::new();
    }
    let figures = comparison.figures.iter().cloned();
    let rows = figures.map(|figure| [figure.name, figure.old, figure.new]);
    table_with_header([&comparison.route, "OLD", "NEW"], rows)
}
