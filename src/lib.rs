//! Keeps load balancer target groups and security-group rules equal to a moving set of members.
