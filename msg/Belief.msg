# What the estimator believes, once a control period. Its stamp names it in proposals and decisions.
std_msgs/Header header
float64 wall_time   # s; the stamp as the wall clock had it, also under a simulated clock
Outlook outlook
Feature[] features  # empty while outlook.problem is set
Course course
