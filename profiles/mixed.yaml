# Classification and generation together: long prefills delay the streams.
name: mixed
mix:  # weights are shares of requests; each part is reported, and so is the total
  - {profile: classification, weight: 3}
  - {profile: generation, weight: 1}
