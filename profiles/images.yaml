# A question about one image.
# Sweep its size with --image-size 448,896,1344.
name: images
input_tokens: 100  # the text. The run asks the server what an image costs on top of that.
output_tokens: 100
# Each is unique, so no cache is hit. For your own: images: {path: photos}
images: {count: 1, width: 896, height: 896}
slo: ttft_p95<2s
