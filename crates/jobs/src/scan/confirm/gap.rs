//! Finds a gap that takes any bytes, as in `(?s)a.{100}.*b`.
//!
//! A thread that has entered such a gap can wait there for whatever a later thread would match, and
//! outranks it. So later threads are dropped, which keeps the states from multiplying.

use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::primitives::StateID;

/// How many entries are tried, each at the cost of a walk through the NFA.
const MAX_TRIES: usize = 4;

#[derive(Debug)]
pub(super) struct Gap {
    /// Every match passes through this state.
    pub entry: StateID,
    /// For each state, whether it can be reached without passing the entry.
    pub is_before: Vec<bool>,
}

impl Gap {
    pub fn find(nfa: &NFA) -> Option<Gap> {
        let after_any_byte = |id: StateID| match nfa.state(id) {
            State::ByteRange { trans } if (trans.start, trans.end) == (0, 255) => Some(trans.next),
            _ => None,
        };
        let ids = || (0..nfa.states().len()).map(StateID::must);
        let is_loop = |&id: &StateID| {
            nfa.state(id).is_epsilon()
                && !matches!(nfa.state(id), State::Look { .. })
                && successors(nfa, id).into_iter().any(|next| after_any_byte(next) == Some(id))
        };
        let mut earlier = vec![None; nfa.states().len()];
        for id in ids() {
            if let Some(next) = after_any_byte(id) {
                earlier[next.as_usize()].get_or_insert(id);
            }
        }
        ids().filter(is_loop).take(MAX_TRIES).find_map(|id| {
            let chain = std::iter::successors(Some(id), |id| earlier[id.as_usize()]).take(nfa.states().len());
            [chain.last()?, id].into_iter().find_map(|entry| Some(Gap { entry, is_before: states_before(nfa, entry)? }))
        })
    }
}

/// `None` if a match can go round `entry`.
fn states_before(nfa: &NFA, entry: StateID) -> Option<Vec<bool>> {
    let (mut is_before, mut stack) = (vec![false; nfa.states().len()], vec![nfa.start_anchored()]);
    while let Some(id) = stack.pop() {
        if id != entry && !std::mem::replace(&mut is_before[id.as_usize()], true) {
            (!matches!(nfa.state(id), State::Match { .. })).then_some(())?;
            stack.extend(successors(nfa, id));
        }
    }
    Some(is_before)
}

fn successors(nfa: &NFA, id: StateID) -> Vec<StateID> {
    match nfa.state(id) {
        State::Match { .. } | State::Fail => Vec::new(),
        State::Capture { next, .. } | State::Look { next, .. } => vec![*next],
        State::Union { alternates } => alternates.to_vec(),
        State::BinaryUnion { alt1, alt2 } => vec![*alt1, *alt2],
        _ => super::threads::transitions(nfa, id).iter().map(|step| step.next).collect(),
    }
}
