"""The colours of figures and of the report."""

# From the palettes of Okabe and Ito and of Paul Tol, which stay distinct with colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#AA4499", "#B87A00", "#332288", "#882255", "#3A9AD1", "#117733", "#000000")
PALE = "#E4E4E4"
GREY = "#BBBBBB"
INK = "#333333"
