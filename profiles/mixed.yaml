# Classification and generation together, to see long prefills delay the streams beside them.
name: mixed
mix:  # weights are shares of requests; each part is reported, and so is the total
  - {profile: classification, weight: 3}
  - {profile: generation, weight: 1}
