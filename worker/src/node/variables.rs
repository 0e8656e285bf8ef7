//! The variables that tasks take from their node.

use scavenge_common::environment::{
    DEVICE_LISTS, Environment, belongs_to_attempt, belongs_to_parent,
};
use scavenge_deploy::types::Job;
use scavenge_deploy::variables::{belongs_to_node, claims_the_job};

/// The worker's variables that outrank the submitter's, and those that yield to them. Our own
/// pilots go in with almost none, so all else is the site's. In the user's own job, the site's
/// cannot be told apart.
pub fn own_variables(own_job: Option<&Job>, is_a_pilot: bool) -> (Environment, Environment) {
    let is_for_tasks = |name: &str| {
        !(claims_the_job(name) || DEVICE_LISTS.contains(&name) || belongs_to_attempt(name))
    };
    let is_the_sites =
        |name: &str| is_a_pilot && own_job.is_some_and(|job| (job.comes_from_the_site)(name));
    let is_fixed = |name: &str| belongs_to_node(name) || is_the_sites(name);
    let may_be_the_sites = |name: &str| own_job.is_some() && !belongs_to_parent(name);
    (
        Environment::current(|name| is_for_tasks(name) && is_fixed(name)),
        Environment::current(|name| is_for_tasks(name) && !is_a_pilot && may_be_the_sites(name)),
    )
}
