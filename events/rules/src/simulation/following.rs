//! Campaigns that follow a branch.
