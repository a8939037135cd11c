"""Playing and replaying conversations, and the records that they leave."""
