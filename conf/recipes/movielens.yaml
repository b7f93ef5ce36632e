# MovieLens' ml-latest-small, ml-latest, ml-20m, ml-25m and ml-32m, as a folder or as the zip file.
# A row is a rating, and the label says whether it has four stars or more. The latest tenth is test.
format: parquet
frequency_limit: 2
logs: ratings*
time: timestamp
tables:
  movies: {path: movies.csv, key: movieId}
split: {by: timestamp, shares: [0.8, 0.1, 0.1]}
labels:
  liked: [from: rating, at_least: 4]
features:
  userId: [vocab]
  movieId: [vocab: movies]
  genres: [from: movies.genres, split: "|", last: 10, vocab]
  liked_movies: [from: movieId, past: {by: userId, where: {rating: {at_least: 4}}}, last: 50, vocab: movies]
  user_ratings: [from: rating, past: {by: userId}, count, log: 1, standardize]
  user_mean: [from: rating, past: {by: userId}, mean: {prior: 10}, standardize]
  movie_ratings: [from: rating, past: {by: movieId}, count, log: 1, standardize]
  movie_mean: [from: rating, past: {by: movieId}, mean: {prior: 10}, standardize]
