use crate::client::{Client, Detail};
use crate::locate::Location;
use crate::render::{print, shown_path};
use crate::report::Page;
use crate::secrets::Secrets;
use crate::selection;
use clap::Args;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::view::TaskView;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Args)]
pub struct Report {
    /// As in reconstruct, reconstruct/7 or an input [default: the whole pool]
    #[arg(value_name = "BATCH|TASK")]
    tasks: Vec<OsString>,
    /// The file to write; - is standard output
    #[arg(
        long,
        short = 'o',
        visible_alias = "output",
        value_name = "FILE",
        default_value = "scavenge-report.html"
    )]
    to: PathBuf,
}

impl Report {
    pub async fn run(self, location: Location) -> anyhow::Result<()> {
        let mut client = Client::new(location.open()?);
        let tasks = selection::tasks(&mut client, &self.tasks).await?;
        let (status, progress) = (client.status().await?, client.progress(&tasks).await?);
        let secrets = Secrets::of(&mut client).await?;
        let mut page = Page::new(&client.pool, status, progress.tasks, secrets);
        let add = |rows: Vec<TaskView>| Ok(rows.iter().all(|task| page.add(task)));
        client.tasks(&tasks, None, Detail::History, add).await?;
        for (name, figures) in &mut page.batches {
            figures.command = crate::typed::of(&mut client, name, &page.secrets, true).await?;
        }
        if self.to.as_os_str() == "-" {
            return Ok(print(page.html())?);
        }
        std::fs::write(&self.to, page.html()).map_err(|error| {
            Problem::usage(
                format!("cannot write {}: {error}", shown_path(&self.to)),
                "name another file with --to",
            )
        })?;
        Ok(print(shown_path(&self.to))?)
    }
}
