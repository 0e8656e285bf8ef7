use super::*;

const MANY: u32 = 5000;

impl Story {
    fn ask(&mut self, id: u64, request: &Request) {
        self.apply(Event::Request(Ticket(id), Some(RequestId(id)), request.clone()));
    }

    /// Lets the request that is under way make its next commit. Returns false if there is none.
    fn go_on(&mut self) -> bool {
        let is_due = self.left.extract_if(.., |it| matches!(it, Effect::Continue)).count() > 0;
        if is_due {
            self.apply(Event::Continue);
        }
        is_due
    }
}

#[test]
fn a_request_whose_reply_was_lost_takes_effect_once() {
    let mut story = Story::new(1, None);
    story.connect(0, HOUR);
    story.end(1, Verdict::Done, seconds(1), None);
    let redo = Request::Retry { tasks: Selection::Pool, redo: true };
    story.ask(7, &redo);
    let first = format!("{:?}", story.replies());
    assert!(first.contains("results: 1"), "{first}");
    story.end(2, Verdict::Done, seconds(1), None);
    story.restart();
    story.ask(7, &redo);
    assert_eq!((format!("{:?}", story.replies()), story.status().tasks.done), (first, 1));

    let remove = Request::Remove("b".parse().unwrap());
    story.ask(8, &remove);
    story.restart();
    story.ask(8, &remove);
    story.ask(9, &remove);
    assert!(matches!(story.replies()[..], [Ok(Answer::Changed(1)), Err(_)]));
}

#[test]
fn a_large_request_goes_in_slices_that_a_restart_finishes() {
    let mut story = Story::of(MANY, Options::default(), 1);
    let cancel = Request::Cancel(Selection::Pool);
    story.ask(7, &cancel);
    assert!(story.replies().is_empty() && story.status().tasks.waiting > 0);
    story.restart();
    story.pass(seconds(5));
    assert_eq!(story.jobs.len(), 1, "a pilot was asked for tasks that are being cancelled");
    story.connect(0, HOUR);
    assert_eq!(story.status().tasks.running, 0);

    story.ask(7, &cancel);
    story.ask(8, &Request::Retry { tasks: Selection::Pool, redo: false });
    while story.go_on() {}
    let counts = |reply: Reply| match reply {
        Ok(Answer::Cancelled(count, _) | Answer::Requeued(count, _)) => count,
        other => panic!("{other:?}"),
    };
    assert_eq!(Vec::from_iter(story.replies().into_iter().map(counts)), [u64::from(MANY); 2]);
    story.restart();
    assert!(!story.go_on() && story.status().tasks.running == 1);
}

#[test]
fn a_restart_goes_on_purging_a_removed_batch() {
    let mut story = Story::of(MANY, Options::default(), 1);
    story.ask(7, &Request::Remove("b".parse().unwrap()));
    story.restart();
    assert!(story.left.iter().any(|effect| matches!(effect, Effect::Purge(BatchId(1)))));
    assert!(story.status().batches.is_empty());
}

#[test]
fn a_long_chain_of_batches_is_explained_by_its_ends() {
    let mut story = Story::of(0, Options::default(), 0);
    for number in 0..200_u32 {
        let earlier =
            (number.saturating_sub(2)..number).map(|it| format!("c{it}").parse().unwrap());
        let mut work = submission(&format!("c{number}"), 1, Options::default());
        work.spec.links.after = earlier.collect();
        story.submit(work);
    }
    let reason = story.tasks().pop().unwrap().reason.unwrap();
    assert_eq!(
        reason,
        "c199 waits for batch c198, and in the end c1 waits for batch c0, and no worker is connected to run c0"
    );
}

#[test]
fn a_coordinator_stays_until_it_has_told_of_a_batchs_end() {
    let mut story = Story::of(1, Options::default(), 0);
    let mut work = submission("b", 1, Options::default());
    work.spec.links.notify = Some("mail".into());
    story.submit(work);
    story.pass(seconds(5));
    assert!(story.machine.is_idle());
    story.ask(7, &Request::Cancel(Selection::Pool));
    assert!(!story.machine.is_idle(), "it would leave before the tick that sends the notice");

    story.pass(seconds(1));
    let notice = story.left.iter().find_map(|effect| match effect {
        Effect::Chore(_, id, format::Chore::Notify(_)) => Some(*id),
        _ => None,
    });
    story.apply(Event::ChoreDone(notice.unwrap()));
    assert!(story.machine.is_idle());
}
