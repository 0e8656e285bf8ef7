//! How a site has set Slurm up.

use super::commands::ask;
use super::options;
use crate::types::{Preemption, Refusal};
use scavenge_common::fleet::{FleetSpec, Site};
use scavenge_common::problem::Problem;
use scavenge_common::process_settings::Ulimit;
use scavenge_common::quantity::parse_time;
use scavenge_common::time::brief;
use std::collections::BTreeMap;
use std::time::Duration;

/// Names and values, as `scontrol` prints them.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// A setting's value, which is empty if it is not set.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The members of a list, of which there are none if it is not set.
    pub fn list<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.get(name).split(',').filter(|it| !["", "(null)", "N/A"].contains(it))
    }

    pub fn parse<'a>(pairs: impl Iterator<Item = &'a str>) -> Self {
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect())
    }
}

/// Those of a submitter's `ulimit`s that `sbatch` passes on to a job at a site with these settings.
pub(crate) fn propagated(configuration: &Settings) -> Vec<Ulimit> {
    let lists = |setting: &str, limit: Ulimit| {
        let name = match limit {
            Ulimit::AddressSpace => "AS",
            Ulimit::Core => "CORE",
            Ulimit::CpuTime => "CPU",
            Ulimit::Data => "DATA",
            Ulimit::FileSize => "FSIZE",
            Ulimit::LockedMemory => "MEMLOCK",
            Ulimit::OpenFiles => "NOFILE",
            Ulimit::Processes => "NPROC",
            Ulimit::Stack => "STACK",
        };
        let mut listed = configuration.get(setting).split(',').map(str::trim);
        listed.any(|it| it == "ALL" || it.trim_start_matches("RLIMIT_") == name)
    };
    let is_passed_on = |limit: &Ulimit| match configuration.get("PropagateResourceLimitsExcept") {
        "" | "(null)" => lists("PropagateResourceLimits", *limit),
        _ => !lists("PropagateResourceLimitsExcept", *limit),
    };
    Ulimit::ALL.into_iter().filter(is_passed_on).collect()
}

pub async fn configuration(site: &Site) -> Result<Settings, Refusal> {
    Ok(Settings::parse(ask("scontrol", site, &["show", "config"]).await?.lines()))
}

async fn partitions(site: &Site) -> Result<Vec<Settings>, Refusal> {
    let lines = ask("scontrol", site, &["--oneliner", "show", "partition"]).await?;
    Ok(lines.lines().map(|line| Settings::parse(line.split(' '))).collect())
}

/// All that decides what this user's jobs may have.
#[derive(Default)]
pub struct Rules {
    pub configuration: Settings,
    pub partitions: Vec<Settings>,
    /// The user's associations, of which there are none at a site without accounting.
    pub associations: Vec<Settings>,
    pub default_account: String,
    pub all_qos: Vec<Settings>,
}

impl Rules {
    /// Asks Slurm for its rules, without those of accounting, which take more calls.
    pub async fn of(site: &Site) -> Result<Self, Refusal> {
        let (configuration, partitions) = tokio::try_join!(configuration(site), partitions(site))?;
        Ok(Self { configuration, partitions, ..Self::default() })
    }

    /// Adds the rules of accounting. Some sites hide these from users, and they are then left out.
    pub async fn with_accounting(mut self, site: &Site) -> Self {
        let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
        let has_accounting = self.configuration.get("AccountingStorageType").ends_with("slurmdbd");
        let (Some(user), true) = (user, has_accounting) else { return self };
        let name = &format!("user={}", user.name);
        let cluster = &format!("cluster={}", self.configuration.get("ClusterName"));
        let fields = "Account,Partition,QOS,DefaultQOS,MaxSubmit,MaxWall";
        self.associations = table(site, &["assoc", name, cluster], fields).await;
        let fields = "Name,Preempt,PreemptMode,GraceTime,MaxWall,MaxSubmitPU,MaxJobsPU,MaxTRESPU";
        self.all_qos = table(site, &["qos"], fields).await;
        let users = table(site, &["user", &user.name], "DefaultAccount").await;
        self.default_account = users.iter().map(|it| it.get("DefaultAccount")).take(1).collect();
        self
    }

    /// The partitions that a job with these arguments may run in.
    pub fn partitions_for(&self, arguments: &[String]) -> Vec<&Settings> {
        let is_meant = |it: &&Settings| match options::partition(arguments) {
            Some(names) => names.split(',').any(|name| name == it.get("PartitionName")),
            None => it.get("Default") == "YES",
        };
        self.partitions.iter().filter(is_meant).collect()
    }

    /// The strictest time limit that may hold for a job with these arguments.
    pub fn longest_time(&self, arguments: &[String]) -> Option<Duration> {
        let partitions = self.partitions_for(arguments);
        let all_qos = partitions.iter().filter_map(|it| self.qos_named(it.get("QoS")));
        let limited =
            all_qos.chain(self.qos_for(arguments)).chain(self.associations_for(arguments));
        let time_limits = limited.map(|it| it.get("MaxWall"));
        time_limits
            .chain(partitions.iter().map(|it| it.get("MaxTime")))
            .filter_map(parse_time)
            .min()
    }

    /// The QOS that the arguments name, or else the default QOS of their account.
    pub fn qos_for(&self, arguments: &[String]) -> Option<&Settings> {
        let own = self.associations_for(arguments);
        let usual = own.iter().find_map(|it| it.list("DefaultQOS").next());
        self.qos_named(options::qos(arguments).or(usual).unwrap_or("normal"))
    }

    fn associations_for(&self, arguments: &[String]) -> Vec<&Settings> {
        let account = options::account(arguments).unwrap_or(&self.default_account);
        self.associations.iter().filter(|it| it.get("Account") == account).collect()
    }

    pub fn qos_named(&self, name: &str) -> Option<&Settings> {
        self.all_qos.iter().find(|it| it.get("Name") == name)
    }

    pub fn preempts_by_qos(&self) -> bool {
        self.configuration.get("PreemptType").ends_with("qos")
    }

    /// How a job in this partition and QOS is preempted. `None` if it is not.
    pub fn preemption(&self, partition: &Settings, qos: Option<&Settings>) -> Option<Preemption> {
        let (mode, grace) = if self.configuration.get("PreemptType").ends_with("partition_prio") {
            (partition.get("PreemptMode"), partition.get("GraceTime"))
        } else {
            let qos = qos?;
            let preempts_it =
                |it: &Settings| it.list("Preempt").any(|name| name == qos.get("Name"));
            if !(self.preempts_by_qos() && self.all_qos.iter().any(preempts_it)) {
                return None;
            }
            let own = qos.list("PreemptMode").find(|mode| *mode != "cluster");
            (own.unwrap_or(self.configuration.get("PreemptMode")), qos.get("GraceTime"))
        };
        // A partition gives its GraceTime in seconds, and a QOS as `[DAYS-]HH:MM:SS`.
        let parts = grace.rsplit([':', '-']).zip([1, 60, 3600, 86400]);
        let parts = parts.map(|(part, unit)| part.parse().unwrap_or(0_u32).saturating_mul(unit));
        let grace_seconds = parts.fold(0, u32::saturating_add);
        (mode != "OFF").then(|| Preemption { mode: mode.to_uppercase(), grace_seconds })
    }

    /// A default such as `DefCpuPerGPU`, which a partition or the whole cluster may set.
    pub fn job_default(&self, partition: &Settings, name: &str) -> Option<u32> {
        let own = Settings::parse(partition.list("JobDefaults"));
        let general = Settings::parse(self.configuration.list("JobDefaults"));
        [&own, &general, &self.configuration].iter().find_map(|it| it.get(name).parse().ok())
    }

    /// The fewest CPUs for each GPU that a pilot would get by default, wherever it runs.
    pub fn cpus_per_gpu(&self, spec: &FleetSpec) -> Option<u32> {
        let partitions = self.partitions_for(&spec.arguments).into_iter();
        partitions.map(|it| self.job_default(it, "DefCpuPerGPU")).min()?
    }

    /// Refuses a time limit that none of several partitions allows. With one partition Slurm says
    /// this itself, but with several its reason is about only one of them.
    pub fn check_time(&self, spec: &FleetSpec) -> Result<(), Problem> {
        if options::may_pass_a_time_limit(&spec.arguments) {
            return Ok(());
        }
        let partitions = self.partitions_for(&spec.arguments);
        let limits: Option<Vec<_>> =
            partitions.iter().map(|it| parse_time(it.get("MaxTime"))).collect();
        match limits.and_then(|all| all.into_iter().max()) {
            Some(most) if partitions.len() > 1 && spec.shape.lifetime > Some(most) => {
                Err(Problem::pool(
                    format!(
                        "such pilots will never start: none of their partitions allows more than {}",
                        brief(most)
                    ),
                    "ask for a shorter --time",
                ))
            }
            _ => Ok(()),
        }
    }
}

async fn table(site: &Site, what: &[&str], fields: &str) -> Vec<Settings> {
    let format = format!("format={fields}");
    let arguments = [&["-n", "-P", "show"], what, &[&format]].concat();
    let printed = ask("sacctmgr", site, &arguments).await.unwrap_or_default();
    let row = |line: &str| {
        fields.split(',').map(String::from).zip(line.split('|').map(String::from)).collect()
    };
    printed.lines().map(|line| Settings(row(line))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_qos_is_found_in_any_association_of_the_account() {
        let rows = |rows: &[&str]| rows.iter().map(|it| Settings::parse(it.split(' '))).collect();
        let rules = Rules {
            associations: rows(&[
                "Account=other DefaultQOS=long",
                "Account=lab Partition=debug DefaultQOS=",
                "Account=lab DefaultQOS=short",
            ]),
            default_account: "lab".into(),
            all_qos: rows(&["Name=normal", "Name=short", "Name=long"]),
            ..Rules::default()
        };
        for (argument, name) in
            [("--gpus=1", "short"), ("--account=other", "long"), ("--qos=normal", "normal")]
        {
            assert_eq!(rules.qos_for(&[argument.into()]).unwrap().get("Name"), name);
        }
    }
}
