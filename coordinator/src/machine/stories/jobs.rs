use super::*;
use scavenge_common::ids::Name;
use scavenge_common::protocol::client::SubmitSummary;
use scavenge_common::spec::{Kind, Script};

impl Story {
    /// Submits a job, from the first task of `parent` if there is one. Returns its id.
    fn sbatch(&mut self, parent: Option<&Name>) -> Name {
        let mut work = submission("job", 1, Options::default());
        work.spec.kind = Kind::JobScript(Script::default().into());
        work.placement = Placement::Fleet(self.orders()[0].fleet.clone());
        work.parent = parent.map(|name| (name.clone(), 1));
        self.apply(Event::Request(Ticket(1), None, Request::Submit(work.into())));
        match self.replies().pop() {
            Some(Ok(Answer::Submitted(SubmitSummary { job: Some(id), .. }))) => id,
            other => panic!("{other:?}"),
        }
    }

    /// Ends the task that runs on the only pilot, which has taken this long.
    fn finish(&mut self, took: Duration) {
        let tasks = self.tasks();
        let running = tasks.iter().find(|it| it.state == TaskState::Running).unwrap();
        let report = report(running.id.attempt(1), Verdict::Done, took, OutputSummary::default());
        self.apply(Event::Worker(WorkerId(0), FromWorker::Report(report.into())));
    }

    fn held_jobs(&self) -> usize {
        self.status().batches.iter().filter(|batch| batch.paused).count()
    }
}

#[test]
fn ids_rise_and_are_never_given_twice_whatever_is_removed_or_restarted() {
    let mut story = Story::new(1, None);
    let first = story.sbatch(None);
    story.apply(Event::Request(Ticket(1), None, Request::Remove(first.clone())));
    story.restart();
    assert!(story.sbatch(None) > first);
}

#[test]
fn a_long_chain_of_jobs_that_submit_their_successors_first_and_then_work_is_not_stopped() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    let mut job = story.sbatch(None);
    story.finish(seconds(1));
    for _ in 0..150 {
        job = story.sbatch(Some(&job));
        story.finish(seconds(61));
    }
    assert_eq!((story.held_jobs(), story.status().tasks.running), (0, 1));
}

#[test]
fn a_job_that_waits_for_the_seat_of_the_job_that_submitted_it_says_so() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    let parent = story.sbatch(None);
    story.finish(seconds(1));
    story.sbatch(Some(&parent));
    let is_told =
        |story: &Story| story.status().notices.iter().any(|it| it.hint.contains("pilots scale"));
    assert!(!is_told(&story));
    story.pass(seconds(11));
    assert!(is_told(&story));
}

#[test]
fn a_chain_that_branches_is_stopped_whole_and_one_retry_lets_it_go_on() {
    let mut story = Story::new(1, None);
    let mut jobs = vec![story.sbatch(None)];
    for at in 0..1001 {
        jobs.push(story.sbatch(Some(&jobs[at / 2].clone())));
    }
    assert_eq!(story.held_jobs(), 0);
    for _ in 0..2 {
        jobs.push(story.sbatch(Some(&jobs[500].clone())));
    }
    story.restart();
    assert_eq!(story.held_jobs(), jobs.len() - 1);
    let notices = story.status().notices;
    assert_eq!(notices.iter().filter(|it| it.cause.contains("has run away")).count(), 1);

    let retry = Request::Retry { tasks: Selection::Batch(jobs[9].clone()), redo: false };
    story.apply(Event::Request(Ticket(1), None, retry));
    assert_eq!(story.held_jobs(), 0);
}
