"""What a sample of a log shows: each column's profile, and the rules that guess a recipe from those."""
