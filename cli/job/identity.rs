//! Whether a submission is an earlier job again, or another job of the same name.

use super::reading::ScriptSource;
use crate::client::{Client, answer_of};
use crate::freeze::name_of;
use crate::locate::Location;
use scavenge_common::ids::Name;
use scavenge_common::input::InputList;
use scavenge_common::protocol::client::Query;
use scavenge_common::spec::Script;
use scavenge_common::spec::{BatchSpec, Recipe};
use scavenge_common::text::Text;
use scavenge_deploy::slurm::sbatch::Line;
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// The existing batch that a submission continues.
pub struct Earlier {
    pub spec: Arc<BatchSpec>,
    pub inputs: InputList,
}

impl Earlier {
    pub fn script(&self) -> Option<&Script> {
        self.spec.script()
    }

    pub fn is_an_array(&self) -> bool {
        self.script().is_some_and(|script| script.is_array)
    }
}

/// A job's identity: a digest of all that people vary when they call `sbatch` on one
/// script in a loop.
pub fn of(source: &ScriptSource, typed: &Line, recipe: &Recipe) -> String {
    let real = source.path.as_ref().and_then(|path| path.canonicalize().ok());
    let script = real.map_or(source.text.clone(), Text::from);
    let files = typed.words(|name| ["output", "error", "input"].contains(&name));
    let variables = recipe.variables.iter().flat_map(<[&Text; 2]>::from);
    let mut digest = Sha256::new();
    for part in
        [&script, &recipe.folder].into_iter().chain(&recipe.command).chain(&files).chain(variables)
    {
        digest.update([part.bytes(), b"\0"].concat());
    }
    name_of(digest)
}

/// Chooses the job's batch, and returns what that holds already. With no `given` name, the job has
/// its `usual` one unless other work has taken that.
pub async fn batch_for(
    location: &Location,
    given: Option<Name>,
    usual: &str,
    identity: &str,
) -> anyhow::Result<(Name, Option<Earlier>)> {
    // A name that is only a number would be taken for a Slurm job id.
    let usual =
        if usual.contains(char::is_alphabetic) { usual.to_owned() } else { format!("job-{usual}") };
    let (plain, is_given) =
        (given.clone().unwrap_or_else(|| Name::nearest(&usual, "job")), given.is_some());
    let Ok(Some(pool)) = location.existing() else { return Ok((plain, None)) };
    let mut client = Client::new(pool);
    let mut look_up = async |name: &Name| {
        let spec = answer_of!(BatchSpec, client.query(Query::BatchSpec(name.clone())).await?);
        anyhow::Ok(spec)
    };
    let marked = format!("{plain}-{}", &identity[..8]).parse().unwrap_or(plain.clone());
    let is_this_job = |spec: &BatchSpec| spec.script().is_some_and(|it| it.identity == identity);
    let (name, spec) = match (look_up(&marked).await?, look_up(&plain).await?) {
        (_, spec) if is_given => (plain, spec),
        (None, spec) if spec.as_deref().is_none_or(is_this_job) => (plain, spec),
        (spec, _) => (marked, spec),
    };
    let Some(spec) = spec else { return Ok((name, None)) };
    let inputs = client.inputs(&name).await?;
    Ok((name, Some(Earlier { spec, inputs })))
}
