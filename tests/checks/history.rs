//! The operations on a register, and what each does when it runs alone.

/// A counter's value, or no row.
pub type Value = Option<i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Get,
    /// A put, or a delete.
    Set(Value),
    Increment(i64),
    SetIf {
        expected: Value,
        new: Value,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Value(Value),
    Applied(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It may take effect at any time after it began, or never.
    Unknown,
    Refused,
    Answered {
        at: u64,
        answer: Answer,
    },
}

/// Times are ticks of one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub began: u64,
    pub call: Call,
    pub end: End,
}

impl Call {
    /// The next value, and the answer.
    pub fn apply(self, value: Value) -> (Value, Answer) {
        match self {
            Self::Get => (value, Answer::Value(value)),
            Self::Set(new) => (new, Answer::Done),
            Self::Increment(amount) => {
                let sum = Some(value.unwrap_or(0).wrapping_add(amount));
                (sum, Answer::Value(sum))
            }
            Self::SetIf { expected, new } if value == expected => (new, Answer::Applied(true)),
            Self::SetIf { .. } => (value, Answer::Applied(false)),
        }
    }
}
