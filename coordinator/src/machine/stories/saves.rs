use super::*;
use scavenge_common::protocol::saves::Saves;
use scavenge_common::spec::Checkpoint;

const PREEMPTED: Verdict = Verdict::Evicted(Eviction::Preempted);

impl Story {
    /// Connects a pilot that can save processes, in images of this kind.
    fn connect_saver(&mut self, job: u64, kind: u64) {
        let info = WorkerInfo { image_kind: Some(kind), ..WorkerInfo::default() };
        self.connect_with(job, Heartbeat { info, time_left: Some(HOUR), ..Heartbeat::default() });
    }
}

#[test]
fn lost_work_names_the_saving_of_processes_only_where_the_node_can_do_that() {
    for can_save in [false, true] {
        let mut story = Story::new(1, None);
        if can_save {
            story.connect_saver(0, 1)
        } else {
            story.connect(0, HOUR)
        }
        story.end(1, PREEMPTED, seconds(2400), None);
        assert_eq!(story.status().notices[0].hint.contains("--checkpoint=process"), can_save);
    }
}

#[test]
fn a_saved_task_waits_half_its_work_for_a_node_that_fits_and_then_takes_another() {
    let options = options(|it| it.saving.checkpoint = Some(Checkpoint::OF_PROCESSES));
    let mut story = Story::of(3, options, 3);
    story.connect_saver(0, 1);
    story.connect_saver(1, 1);
    let third = Selection::Tasks("b".parse().unwrap(), vec![3..=3]);
    story.apply(Event::Request(Ticket(1), None, Request::Cancel(third)));
    story.connect_saver(2, 2);

    let info = WorkerInfo { image_kind: Some(1), ..WorkerInfo::default() };
    story.connect_with(0, Heartbeat { info, warned: true, ..Heartbeat::default() });
    let saves = Some(Saves { count: 1, ..Saves::default() }.into());
    story.end_with(1, PREEMPTED, seconds(40), OutputSummary { saves, ..OutputSummary::default() });
    story.pass(seconds(19));
    assert!(story.tasks()[0].reason.as_ref().unwrap().contains("a node like the one"));
    story.pass(seconds(2));
    assert_eq!(story.tasks()[0].state, TaskState::Running);
}
