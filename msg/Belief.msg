# What the estimator believes, once a control period. Its stamp names it in proposals and decisions.
std_msgs/Header header
Outlook outlook
Feature[] features  # empty while outlook.problem is set
Course course
