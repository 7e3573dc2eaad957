"""`bns review`: a page on which labels are corrected and added, and a task is updated."""
