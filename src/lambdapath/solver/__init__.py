"""The path solver. It sees a smooth loss and a penalty, and names no design or family."""
