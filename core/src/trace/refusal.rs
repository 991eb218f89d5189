//! A [`CallError`] as a trace holds it.

use serde::{Deserialize, Serialize};

use crate::limit::Limit;
use crate::request::{CallError, PeerEnd};

macro_rules! refusals {
    ($($Variant:ident $(($value:ident: $Type:ty))?,)*) => {
        /// A variant's place is its number in a trace, so new ones go last.
        #[derive(Serialize, Deserialize)]
        #[serde(rename = "CallError", rename_all = "snake_case")]
        pub(crate) enum Refusal {
            /// Format 1 has only this one for all limits.
            Full,
            $($Variant $(($Type))?,)*
            Limit(Limit),
        }

        impl From<CallError> for Refusal {
            fn from(error: CallError) -> Self {
                match error {
                    CallError::Full(Limit::Unrecorded) => Self::Full,
                    CallError::Full(limit) => Self::Limit(limit),
                    $(CallError::$Variant $(($value))? => Self::$Variant $(($value))?,)*
                }
            }
        }

        impl From<Refusal> for CallError {
            fn from(refusal: Refusal) -> Self {
                match refusal {
                    Refusal::Full => Self::Full(Limit::Unrecorded),
                    Refusal::Limit(limit) => Self::Full(limit),
                    $(Refusal::$Variant $(($value))? => Self::$Variant $(($value))?,)*
                }
            }
        }
    };
}

refusals! {
    UnknownPeer,
    UnknownContext,
    UnknownClaim,
    UnknownRail,
    PeerEnded(end: PeerEnd),
    OwnIdentity,
    TooLong,
    Busy,
    UnknownFrame,
}
