//! The user's quota is used up, on a file system that says that it has plenty of room.

use super::{Share, on_mounts};

/// While this lives, the user may have this many more kibibytes and files. Zero is no limit.
struct Quota<'a>(&'a Share<'a>);

impl<'a> Quota<'a> {
    fn set(share: &'a Share, kibibytes: u32, files: u32) -> Self {
        share.ok(
            "root@files",
            &format!(
                "PATH=$PATH:/usr/sbin; sync
                read -r blocks files < <(repquota -pn /mnt | awk '$1 == \"#1000\" {{ print $3, $7 }}')
                setquota -u 1000 0 $(({kibibytes} ? blocks + {kibibytes} : 0)) 0 $(({files} ? files + {files} : 0)) /mnt"
            ),
        );
        Self(share)
    }
}

impl Drop for Quota<'_> {
    fn drop(&mut self) {
        self.0.ok("root@files", "PATH=$PATH:/usr/sbin setquota -u 1000 0 0 0 0 /mnt");
    }
}

/// Twelve careless tasks, of which the quota fits a few.
fn every_result_is_whole(mount: &str, (kibibytes, files): (u32, u32), work: &str, bytes: u32) {
    on_mounts(&[mount], |share| {
        share.script("task", &format!("cd $SCAVENGE_OUTPUT; {{ {work}; }} 2>/dev/null; true"));
        share.ok("login", "scavenge submit --range 1-12 --retries 0 -- bash task");
        let run = share.start("login", "scavenge wait");
        run.await_saying("12 waiting");
        let quota = Quota::set(share, kibibytes, files);
        let _worker = share.worker("n1", "--slots 3");
        run.await_saying("disk or quota is full");
        drop(quota);
        run.exits(0);
        let sizes = share.truth("for it in {1..12}; do cat pool/results/task/$it/* | wc -c; done");
        assert_eq!(sizes, format!("{bytes}\n").repeat(12));
    });
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn no_output_is_done_that_a_quota_of_bytes_cut_short() {
    every_result_is_whole("v3", (4000, 0), "head -c 600000 /dev/urandom >a", 600_000);
}

#[test]
#[ignore = "needs root, to start hosts with NFS"]
fn no_output_is_done_that_a_quota_of_files_cut_short() {
    every_result_is_whole("v4", (0, 50), "for it in {1..7}; do echo x >$it; done", 14);
}
