name: teacher
data: [{path: labelled, group: 'C?_P??'}]
base: {train.epochs: 6, input.size: 256}
seeds: 2
